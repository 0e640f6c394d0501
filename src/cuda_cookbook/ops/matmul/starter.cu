// A candidate for a @ b. A block computes one tile of the output from tiles in shared memory.
// Argument i of (a, b, allow_tf32) is call.inputs[i] if it is a tensor, and call.scalars[i] if it
// is a number.
#include "common/candidate.cuh"

#ifndef TILE
#define TILE 32  // a macro, so that `cookbook sweep` can vary it
#endif

namespace candidate {

using namespace cookbook;

__device__ float element_or_zero(const Tensor& matrix, int64_t row, int64_t column) {
  if (row >= matrix.size[0] || column >= matrix.size[1]) return 0;
  return load(matrix, row * matrix.stride[0] + column * matrix.stride[1]);
}

__global__ void kernel(Tensor a, Tensor b, Tensor out) {
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y;
  const int64_t row = int64_t{blockIdx.y} * TILE + y, column = int64_t{blockIdx.x} * TILE + x;
  float sum = 0;
  for (int64_t first = 0; first < a.size[1]; first += TILE) {
    a_tile[y][x] = element_or_zero(a, row, first + x);
    b_tile[y][x] = element_or_zero(b, first + y, column);
    __syncthreads();
    for (int k = 0; k < TILE; ++k) sum += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (row < out.size[0] && column < out.size[1]) store(out, row * out.size[1] + column, sum);
}

void run(const Call& call) {
  const Tensor& out = call.outputs[0];
  const dim3 grid(ceil_div(out.size[1], TILE), ceil_div(out.size[0], TILE));
  launch<kernel>(call, {.grid = grid, .block = dim3(TILE, TILE)}, call.inputs[0], call.inputs[1],
                 out);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
