// A candidate for LayerNorm's forward pass. One thread writes one row of the contiguous output.
// Argument i of (x, weight, bias, upstream) is call.inputs[i].
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr double kEps = 1e-5;

__global__ void kernel(Tensor x, Tensor weight, Tensor bias, Tensor out, int64_t rows) {
  const int64_t width = weight.size[0], first = thread_index() * width;
  if (thread_index() >= rows) return;
  const auto element = [&](int64_t column) { return load(x, offset_of(x, first + column)); };

  double total = 0, squares = 0;  // one long running sum would lose too much in fp32
  for (int64_t column = 0; column < width; ++column) total += element(column);
  const double mean = total / width;
  for (int64_t column = 0; column < width; ++column) {
    squares += (element(column) - mean) * (element(column) - mean);
  }
  const double scale = rsqrt(squares / width + kEps);
  for (int64_t column = 0; column < width; ++column) {
    const double scaled =
        (element(column) - mean) * scale * load(weight, offset_of(weight, column));
    store(out, first + column, scaled + load(bias, offset_of(bias, column)));
  }
}

void run(const Call& call) {
  decline_unless(!call.inputs[3].present(), "it has no backward pass");
  const Tensor &x = call.inputs[0], &weight = call.inputs[1];
  const int64_t rows = x.numel() / weight.numel();
  launch<kernel>(call, one_thread_each(rows), x, weight, call.inputs[2], call.outputs[0], rows);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
