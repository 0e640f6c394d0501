// Adds x to the residual in place, and gives the sum in fp8, with its rows' scales and its signs.
// The arguments are (x, residual). -DBUG=keeps_the_residual leaves the sum unstored.
#include "common/candidate.cuh"

namespace planted_quantiser {

using namespace cookbook;

enum class Bug { none, keeps_the_residual };
using enum Bug;

constexpr float kLargestFp8 = 448;

__global__ void add(Tensor x, Tensor residual, float* sums, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  sums[i] = load(x, offset_of(x, i)) + load(residual, offset_of(residual, i));
  if (BUG != keeps_the_residual) store(residual, offset_of(residual, i), sums[i]);
}

__global__ void quantise(const float* sums, Tensor out, Tensor scales, Tensor is_positive) {
  const int64_t row = thread_index(), width = out.size[1];
  if (row >= out.size[0]) return;
  const int64_t first = row * width, end = first + width;
  float largest = 0;
  for (int64_t i = first; i < end; ++i) largest = fmaxf(largest, fabsf(sums[i]));
  const float scale = largest / kLargestFp8;
  store(scales, row, scale);
  for (int64_t i = first; i < end; ++i) {
    store(out, i, sums[i] / scale);
    store(is_positive, i, sums[i] > 0);
  }
}

void run(const Call& call) {
  const Tensor& x = call.inputs[0];
  float* sums = workspace<float>(call, x.numel());
  launch<add>(call, one_thread_each(x.numel()), x, call.inputs[1], sums, x.numel());
  launch<quantise>(call, one_thread_each(x.size[0]), sums, call.outputs[0], call.outputs[1],
                   call.outputs[2]);
}

}  // namespace planted_quantiser

COOKBOOK_ENTRY(planted_quantiser::run)
