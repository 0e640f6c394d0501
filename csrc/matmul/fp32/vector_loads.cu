// An SM issues one instruction a cycle to each quarter, so every load, address and bounds check
// displaces a multiply-add. Here all traffic moves 16 bytes an instruction, A is transposed on its
// way into shared memory to allow that, and the loop checks no bounds. Instructions executed should
// fall. The WARP_TILES switch then rearranges the threads so that bank conflicts vanish too.
#include "matmul/fp32/vector_tiles.cuh"

namespace cookbook::matmul {

__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    matmul_vector_loads(Problem<float> problem) {
  __shared__ SharedTiles tiles;
  const Tile tile = Order(problem.c)[blockIdx.x];
  const Place place;  // the one thing that WARP_TILES changes
  Loader loader(problem, tile);
  Sums sums;

  for (int left = ceil_div(problem.a.columns, Config::kTileK); left > 0; --left) {
    loader.store(tiles);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < Config::kTileK; ++k) {
      Factors factors;
      factors.load(tiles, place, k);
      sums.add(factors);
    }
    __syncthreads();
    loader.fetch_next(left > 1);
  }
  sums.store(problem.c, tile, place);
}

void run(const Call& call) {
  const Problem<float> problem(call);
  launch<matmul_vector_loads>(call, {Order(problem.c).count(), Config::kThreads}, problem);
}

}  // namespace cookbook::matmul

COOKBOOK_ENTRY(cookbook::matmul::run)
