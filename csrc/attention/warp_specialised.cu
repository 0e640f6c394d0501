// Warp specialisation. While every warp both fetches and computes, the block meets at a barrier
// for each tile, and every block fetches the keys anew for its 64 rows. Here one producer warp
// runs ahead, filling a ring of tiles that four consumer warpgroups share. They drift apart, so
// that one's softmax runs under another's products. The L2 should be far less busy.
//
// Alone, this loses. Several small blocks on an SM covered for each other while one waited for its
// first tiles; now one block fills the SM, and nothing runs during that wait. The next rung
// removes it. Every later rung is a switch of this kernel.
#include "attention/hopper/consumer.cuh"
#include "attention/hopper/producer.cuh"

namespace cookbook::hopper {

constexpr int kThreads = (Config::kConsumers + 1) * ptx::kWarpgroupThreads;

// The producer's warpgroup hands most of its share of the SM's registers to the consumers.
constexpr int kProducerRegisters = Config::kConsumers == 2 ? 40 : 32;
constexpr int kLaunchRegisters = 65536 / kThreads / 8 * 8;
constexpr int kConsumerRegisters =
    (kLaunchRegisters * (Config::kConsumers + 1) - kProducerRegisters) / Config::kConsumers / 8 * 8;

__global__ void __launch_bounds__(kThreads, 1)
    attention(const __grid_constant__ Arguments arguments,
              const __grid_constant__ Schedule schedule) {
  extern __shared__ __align__(kSwizzleAlignment) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = ptx::warp_index();

  if (warp == 0) {
    shared.query_ring().init_as_warp(kConsumerWarps);
    shared.key_ring().init_as_warp(kConsumerWarps);
    if constexpr (Config::kWide) shared.value_ring().init_as_warp(kConsumerWarps);
    ptx::fence_barrier_init();
  } else if (warp == 1 && ptx::elect_one()) {
    ptx::prefetch_tensor_map(arguments.queries);
    ptx::prefetch_tensor_map(arguments.keys);
    ptx::prefetch_tensor_map(arguments.values);
    ptx::prefetch_tensor_map(arguments.output);
  }
  if constexpr (Config::kTensorSums) {
    for (int i = threadIdx.x; i < kOnesBytes / 4; i += kThreads)
      reinterpret_cast<uint32_t*>(shared.spare)[i] = pack<Element>(1, 1);
    ptx::fence_async_proxy();
  }
  __syncthreads();
  if constexpr (Config::kOverlapLaunch) ptx::let_next_kernel_launch();

  // Consumers touch global memory only after a copy has landed, so only the producer has to wait
  // for the previous kernel. But all count the jobs of a packing, which that kernel makes.
  if constexpr (Features::kPacked) ptx::wait_for_previous_kernel();
  if (warp >= kConsumerWarps) {
    ptx::shrink_registers_to<kProducerRegisters>();
    if (warp == kConsumerWarps) produce(arguments, schedule, shared);
  } else {
    ptx::grow_registers_to<kConsumerRegisters>();
    Consumer(arguments, shared, warp).run(schedule);
  }
}

void run(const Call& call) {
  const Arguments arguments = Arguments::of(call);
  const Schedule schedule = Schedule::of(call.inputs[0], arguments, sm_count(call));
  if constexpr (Mask::kKind == MaskKind::kTiles)
    launch_marking<true>(call, arguments.mask, arguments.tile_map);
  if constexpr (Features::kPacked) launch_plan(call, arguments.packing, RowCutter{});
  const Launch shape{.grid = dim3(schedule.blocks),
                     .block = kThreads,
                     .shared_bytes = sizeof(Shared),
                     .overlap_previous = Config::kOverlapLaunch};
  launch<attention>(call, shape, arguments, schedule);
}

}  // namespace cookbook::hopper

COOKBOOK_ENTRY(cookbook::hopper::run)
