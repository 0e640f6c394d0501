// mma.sync cannot fill Hopper's tensor cores: every operand passes through registers, and every
// thread spends instructions on copies. Here one thread has the TMA fetch whole tiles, and wgmma
// multiplies 64 x 256 at a time straight from shared memory. Instructions executed should collapse,
// and the tensor pipe should get busier.
#include "matmul/hopper/stage.cuh"

namespace cookbook::matmul {

using Order = TileOrder<Config::kTileM, Config::kTileN, 1>;
constexpr unsigned kThreads = Config::kWarpgroups * ptx::kWarpgroupThreads;
constexpr int kRingBytes = Config::kStages * kStageBytes;
static_assert(!kSplitK);

__global__ void __launch_bounds__(kThreads)
    matmul_wgmma(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(kSwizzleAlignment) char shared[];
  const uint32_t ring = ptx::shared_address(shared);
  const auto stage = [&](int step) { return ring + step % Config::kStages * kStageBytes; };
  const auto full = [&](int step) { return ring + kRingBytes + step % Config::kStages * 8; };
  const Tile tile = Order(operands.c)[blockIdx.x];
  const int warp = ptx::warp_index();
  const auto load = [&](int step) {
    if (step < operands.splits.steps()) load_stage(stage(step), full(step), operands, tile, step);
  };

  if (threadIdx.x == 0) {
    for (int i = 0; i < Config::kStages; ++i) ptx::barrier_init(full(i), 1);
    ptx::fence_barrier_init();
    for (int step = 0; step < Config::kStages; ++step) load(step);
  }
  __syncthreads();

  Sums sums = {};
  for (int step = 0; step < operands.splits.steps(); ++step) {
    ptx::barrier_wait(full(step), step / Config::kStages % 2);
    multiply_stage<Into::kAccumulate>(sums, stage(step), warp / 4);
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
    __syncthreads();  // every warp has finished with the stage, so it can be filled again
    if (threadIdx.x == 0) load(step + Config::kStages);
  }
  store_directly(sums, operands.c, tile, warp);
}

void run(const Call& call) {
  const Operands operands(call);
  const Launch shape{Order(operands.c).count(), kThreads, kRingBytes + Config::kStages * 8};
  launch<matmul_wgmma>(call, shape, operands);
}

}  // namespace cookbook::matmul

COOKBOOK_ENTRY(cookbook::matmul::run)
