// The block stood still while each pair of tiles arrived. With two buffers, the next tiles travel
// while these are multiplied, and one barrier a step is enough. The same trick one level down reads
// the next k's factors during this k's multiply-adds. Long-scoreboard and barrier stalls should
// fall.
#include "matmul/fp32/vector_tiles.cuh"
#include "matmul/split_k.cuh"

namespace cookbook::matmul {

__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    matmul_double_buffering(Problem<float> problem, Splits splits) {
  __shared__ SharedTiles tiles[2];
  splits.let_adders_launch();
  splits.narrow(problem, Config::kTileK);
  const Tile tile = Order(problem.c)[blockIdx.x];
  const Place place;
  Loader loader(problem, tile);
  Sums sums;
  Factors factors[2];

  int current = 0;
  const int steps = ceil_div(problem.a.columns, Config::kTileK);
  loader.store(tiles[current]);
  loader.fetch_next(steps > 1);
  __syncthreads();
  factors[0].load(tiles[current], place, 0);

#pragma unroll 1
  for (int left = steps; left > 0; --left) {
#pragma unroll
    for (int k = 0; k < Config::kTileK; ++k) {
      if (k == Config::kTileK - 1) {
        // The other buffer was last read before the previous barrier, so it is free. The next
        // fetch starts here too: at the top of the loop, the compiler would put it off.
        current ^= 1;
        loader.store(tiles[current]);
        loader.fetch_next(left > 2);
        __syncthreads();
      }
      factors[(k + 1) % 2].load(tiles[current], place, (k + 1) % Config::kTileK);
      sums.add(factors[k % 2]);
    }
  }
  sums.store(splits.destination(problem.c), tile, place);
}

void run(const Call& call) {
  const Problem<float> problem(call);
  const Splits splits(call, ceil_div(problem.a.columns, Config::kTileK));
  const dim3 grid(Order(problem.c).count(), splits.count());
  launch<matmul_double_buffering>(call, {grid, Config::kThreads}, problem, splits);
  splits.add_up(call, problem.c);
}

}  // namespace cookbook::matmul

COOKBOOK_ENTRY(cookbook::matmul::run)
