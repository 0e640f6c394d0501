// The formula as it stands, with one thread for each row: find the maximum, add up e^(x - max),
// and divide. Subtracting the maximum changes no result, and keeps e^x from overflowing. A warp's
// 32 threads read 32 different rows, so each load fetches 32 sectors, and a few thousand rows give
// the GPU too few threads to hide the wait. Expect a small share of DRAM's throughput.
#include "softmax/problem.cuh"

namespace cookbook::softmax {

__global__ void thread_per_row(Input input, Output output) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= input.count) return;
  const Element* x = input[row];
  Result* y = output[row];

  float max = -INFINITY, sum = 0;
  for (int i = 0; i < input.width; ++i) max = fmaxf(max, float(x[i]));
  for (int i = 0; i < input.width; ++i) sum += exp_below(float(x[i]), max);
  const float scale = 1 / sum;
  for (int i = 0; i < input.width; ++i) y[i] = Result(exp_below(float(x[i]), max) * scale);
}

void run(const Call& call) {
  constexpr unsigned kThreads = 64;  // small blocks, so that the few threads reach every SM
  const Input input(call.inputs[0]);
  const Launch shape{.grid = ceil_div(input.count, kThreads), .block = kThreads};
  launch<thread_per_row>(call, shape, input, Output(call.outputs[0]));
}

}  // namespace cookbook::softmax

COOKBOOK_ENTRY(cookbook::softmax::run)
