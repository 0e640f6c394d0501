// A candidate for the cross-entropy of rows of logits. One warp takes a row, and one more the mean.
// Argument i of (logits, target, upstream, reduction, label_smoothing) is call.inputs[i] if it is a
// tensor, and call.scalars[i] if it is a number. The output has no axes for the reduction "mean",
// and one for "none".
#include "common/candidate.cuh"
#include "common/rows/team.cuh"

namespace candidate {

using namespace cookbook;
using rows::kWarp;

constexpr int64_t kIgnored = -100;

__global__ void row_losses(Tensor logits, Tensor target, Tensor losses) {
  const int64_t row = thread_index() / kWarp;
  if (row >= target.size[0]) return;
  const auto logit = [&](int64_t i) {
    return load(logits, row * logits.stride[0] + i * logits.stride[1]);
  };

  rows::MaxAndSum part;
  for (int64_t i = threadIdx.x % kWarp; i < logits.size[1]; i += kWarp) {
    part = rows::Merge{}(part, {logit(i), 1});
  }
  const auto [max, sum] = rows::reduce_in_warp(part, rows::Merge{});
  if (threadIdx.x % kWarp > 0) return;
  const int64_t right = target.as<int64_t>()[row];
  store(losses, row, right == kIgnored ? 0 : max - logit(right) + logf(sum));
}

__global__ void mean(Tensor losses, Tensor target, Tensor out) {
  double sum = 0, count = 0;
  for (int64_t row = threadIdx.x; row < target.size[0]; row += kWarp) {
    sum += load(losses, row);
    count += target.as<int64_t>()[row] != kIgnored;
  }
  const float2 total = rows::reduce_in_warp(make_float2(sum, count), rows::Add{});
  if (threadIdx.x == 0) store(out, 0, total.x / total.y);
}

void run(const Call& call) {
  decline_unless(!call.inputs[2].present(), "it has no backward pass");
  decline_unless(call.scalars[4] == 0, "it has no smoothing");
  const Tensor &target = call.inputs[1], &out = call.outputs[0];
  const int64_t count = target.size[0];
  const Tensor losses = out.rank ? out : Tensor{workspace<float>(call, count), DType::kFloat};
  launch<row_losses>(call, one_thread_each(count * kWarp), call.inputs[0], target, losses);
  if (out.rank == 0) launch<mean>(call, {.grid = 1, .block = kWarp}, losses, target, out);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
