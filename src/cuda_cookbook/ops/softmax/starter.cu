// A candidate for softmax along the rows of x. One warp writes one row of the contiguous output.
// Argument i of (x, upstream) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a
// number.
#include "common/candidate.cuh"
#include "common/rows/team.cuh"

namespace candidate {

using namespace cookbook;
using rows::kWarp;

__global__ void kernel(Tensor x, Tensor out) {
  const int64_t row = thread_index() / kWarp, width = x.size[1];
  const int lane = threadIdx.x % kWarp;
  if (row >= x.size[0]) return;
  const auto at = [&](int64_t i) { return load(x, row * x.stride[0] + i * x.stride[1]); };

  float max = -INFINITY, sum = 0;
  for (int64_t i = lane; i < width; i += kWarp) max = fmaxf(max, at(i));
  max = rows::reduce_in_warp(max, rows::Max{});
  for (int64_t i = lane; i < width; i += kWarp) sum += expf(at(i) - max);
  sum = rows::reduce_in_warp(sum, rows::Add{});
  for (int64_t i = lane; i < width; i += kWarp)
    store(out, row * width + i, expf(at(i) - max) / sum);
}

void run(const Call& call) {
  decline_unless(!call.inputs[1].present(), "it has no backward pass");
  const Tensor& x = call.inputs[0];
  launch<kernel>(call, one_thread_each(x.size[0] * kWarp), x, call.outputs[0]);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
