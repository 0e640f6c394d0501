// A candidate for RMSNorm's forward pass. One thread writes one row of the contiguous output.
// Argument i of (x, weight, residual, upstream, sum_upstream, weight_offset) is call.inputs[i] if
// it is a tensor, and call.scalars[i] if it is a number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr double kEps = 1e-6;

__global__ void kernel(Tensor x, Tensor weight, float weight_offset, Tensor out, int64_t rows) {
  const int64_t width = weight.size[0], first = thread_index() * width;
  if (thread_index() >= rows) return;
  const auto element = [&](int64_t column) { return load(x, offset_of(x, first + column)); };

  double squares = 0;  // one long running sum would lose too much in fp32
  for (int64_t column = 0; column < width; ++column) squares += element(column) * element(column);
  const float scale = rsqrt(squares / width + kEps);
  for (int64_t column = 0; column < width; ++column) {
    const float factor = load(weight, offset_of(weight, column)) + weight_offset;
    store(out, first + column, element(column) * scale * factor);
  }
}

void run(const Call& call) {
  decline_unless(!call.inputs[2].present(), "it adds no residual");
  decline_unless(!call.inputs[3].present(), "it has no backward pass");
  const Tensor &x = call.inputs[0], &weight = call.inputs[1];
  const int64_t rows = x.numel() / weight.numel();
  launch<kernel>(call, one_thread_each(rows), x, weight, float(call.scalars[5]), call.outputs[0],
                 rows);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
