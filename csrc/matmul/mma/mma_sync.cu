// The FMA pipe is full, so only other hardware can go faster. One mma.sync has a warp multiply
// 16 x 16 by 16 x 8 on the tensor cores in fp16 or bf16, or half that depth in TF32, and sums in
// fp32. To feed them, cp.async keeps several tiles in flight without passing through registers.
// The tensor pipe should come alive. The price is precision: inputs keep 11 bits, or 8 in bf16.
#include "matmul/mma/tiles.cuh"
#include "matmul/split_k.cuh"

namespace cookbook::matmul {

using Order = TileOrder<Config::kTileM, Config::kTileN, 8>;
constexpr int kRingBytes = Config::kStages * kStageBytes;

__global__ void __launch_bounds__(Config::kThreads)
    matmul_mma_sync(Problem<Element> problem, Splits splits) {
  extern __shared__ __align__(128) char shared[];
  const uint32_t ring = ptx::shared_address(shared);
  splits.let_adders_launch();
  splits.narrow(problem, kTileK);
  const Tile tile = Order(problem.c)[blockIdx.x];
  constexpr int kWarpsAcross = Config::kTileN / Config::kWarpN;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const Tile corner{warp / kWarpsAcross * Config::kWarpM, warp % kWarpsAcross * Config::kWarpN};

  Loader loader(problem, tile);
#pragma unroll
  for (int i = 0; i < (Config::kStages - 1) * kSlices; ++i) {
    loader.copy_quarter(ring + i / kSlices * kStageBytes, i % kSlices);
  }
  ptx::wait_for_copies<Config::kStages - 2>();
  __syncthreads();

  float sums[Fragments::kDown][Fragments::kAcross][4] = {};
  Fragments fragments[2];
  uint32_t reading = ring, filling = ring + kRingBytes - kStageBytes;
  fragments[0].load(reading, corner, 0);

#pragma unroll 1
  for (int left = ceil_div(problem.a.columns, kTileK); left > 0; --left) {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      loader.copy_quarter(filling, slice);
      if (slice == kSlices - 1) {
        // After this barrier the next stage is whole, and nobody reads this one any more.
        ptx::wait_for_copies<Config::kStages - 2>();
        __syncthreads();
        filling = reading;
        reading = reading + kStageBytes == ring + kRingBytes ? ring : reading + kStageBytes;
      }
      fragments[(slice + 1) % 2].load(reading, corner, (slice + 1) % kSlices);
      fragments[slice % 2].multiply_into(sums);
    }
  }
  ptx::wait_for_copies<0>();

  const auto& c = splits.destination(problem.c);
#pragma unroll
  for (int i = 0; i < Fragments::kDown; ++i) {
#pragma unroll
    for (int j = 0; j < Fragments::kAcross; ++j) {
      const int row = tile.row + corner.row + 16 * i + lane / 4;
      const int column = tile.column + corner.column + 8 * j + lane % 4 * 2;
      c.store_pair(row, column, sums[i][j][0], sums[i][j][1]);
      c.store_pair(row + 8, column, sums[i][j][2], sums[i][j][3]);
    }
  }
}

void run(const Call& call) {
  const Problem<Element> problem(call);
  const Splits splits(call, ceil_div(problem.a.columns, kTileK));
  const dim3 grid(Order(problem.c).count(), splits.count());
  launch<matmul_mma_sync>(call, {grid, Config::kThreads, kRingBytes}, problem, splits);
  splits.add_up(call, problem.c);
}

}  // namespace cookbook::matmul

COOKBOOK_ENTRY(cookbook::matmul::run)
