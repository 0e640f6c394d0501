// A block-wide barrier after every step drained the tensor cores. Now warps have roles: a producer
// only starts copies, consumers only multiply, and they meet at each stage's own barriers. One
// consumer's product runs while the other waits, so barrier stalls should fall and the tensor pipe
// fill. Each switch below then closes one more gap, at the ends of a tile or of the kernel.
#include "common/ring.cuh"
#include "matmul/hopper/tma_stores.cuh"

namespace cookbook::matmul {

struct Schedule {
  // One block an SM takes tile after tile, so the next tile's copies overlap this one's stores.
  static constexpr bool kPersistent = PERSISTENT;
  // The height of TileOrder's bands, in tiles. Above 1, more of A and B is found in the L2.
  static constexpr int kBand = BAND;
  // C leaves through shared memory in whole 128-byte rows, and the warp does not wait for it.
  static constexpr bool kTmaStores = TMA_STORES && !kSplitK;  // partial sums stay in fp32
  // Blocks of a cluster take neighbouring tiles, and read what they share from the L2 only once.
  static constexpr int kClusterM = CLUSTER_M, kClusterN = CLUSTER_N;
  // A tile is stored while the next one's first product runs, not while the tensor cores idle.
  static constexpr bool kDeferredStores = DEFERRED_STORES && !kSplitK;
  // Every other tile sums from the far end of k, which the one before it left in the L2.
  static constexpr bool kAlternatingK = ALTERNATING_K;
  // The launch and the barriers' set-up overlap the end of the kernel before this one.
  static constexpr bool kOverlappedLaunch = OVERLAPPED_LAUNCH;
};
static_assert(Schedule::kTmaStores || !Schedule::kDeferredStores);
static_assert(!Schedule::kTmaStores || !kIsTf32, "stmatrix moves 16-bit elements");

constexpr unsigned kClusterBlocks = Schedule::kClusterM * Schedule::kClusterN;
constexpr unsigned kThreads = (Config::kWarpgroups + 1) * ptx::kWarpgroupThreads;
constexpr int kRingBytes = Config::kStages * kStageBytes;
using Stages = Ring<Config::kStages>;
using Order = TileOrder<Config::kTileM * Schedule::kClusterM, Config::kTileN * Schedule::kClusterN,
                        ceil_div(Schedule::kBand, Schedule::kClusterM)>;

// This block's place in its cluster. Ranks run down the columns.
__device__ __forceinline__ int cluster_row() { return blockIdx.x % Schedule::kClusterM; }
__device__ __forceinline__ int cluster_column() {
  return blockIdx.x % kClusterBlocks / Schedule::kClusterM;
}

__device__ __forceinline__ uint32_t current_stage(uint32_t stages, const Stages& ring) {
  return stages + ring.slot() * kStageBytes;
}

template <class Work>
__device__ __forceinline__ void for_each_tile(const Operands& operands, Work work) {
  const Order order(operands.c);
  for (unsigned i = blockIdx.x / kClusterBlocks; i < order.count();
       i += gridDim.x / kClusterBlocks) {
    const Tile corner = order[i];
    work(Tile{corner.row + cluster_row() * Config::kTileM,
              corner.column + cluster_column() * Config::kTileN});
  }
}

__device__ __forceinline__ void produce(const Operands& operands, uint32_t stages, Stages ring) {
  constexpr int kFirstColumn = (1 << Schedule::kClusterM) - 1;
  constexpr int kFirstRow = ((1 << kClusterBlocks) - 1) / kFirstColumn;
  const Sharers of_a{Schedule::kClusterN, cluster_column(), uint16_t(kFirstRow << cluster_row())};
  const Sharers of_b{Schedule::kClusterM, cluster_row(),
                     uint16_t(kFirstColumn << cluster_column() * Schedule::kClusterM)};

  // Every store follows from a load, so this one wait orders the whole block.
  if constexpr (Schedule::kOverlappedLaunch) ptx::wait_for_previous_kernel();
  const Splits& splits = operands.splits;
  bool backwards = false;
  for_each_tile(operands, [&](Tile tile) {
    for (int i = 0; i < splits.steps(); ++i, ring.advance()) {
      const int step = splits.first_step() + (backwards ? splits.steps() - 1 - i : i);
      ring.wait_until_empty();
      load_stage(current_stage(stages, ring), ring.full(ring.slot()), operands, tile, step, of_a,
                 of_b);
    }
    backwards = Schedule::kAlternatingK && !backwards;
  });
  // The other blocks still arrive on this one's barriers, so it has to stay until they have.
  if constexpr (kClusterBlocks > 1) {
    for (int i = 0; i < Config::kStages; ++i, ring.advance()) ring.wait_until_empty();
  }
}

// Waits for the previous stage's product, which kNewer others follow, and hands the stage back.
template <int kNewer>
__device__ __forceinline__ void finish_previous(const Stages& ring) {
  ptx::wgmma_wait<kNewer>();
  ring.release<kClusterBlocks>(ring.previous_slot());
}

__device__ __forceinline__ void consume(const Operands& operands, const CUtensorMap& c_map,
                                        uint32_t stages, Stages ring, uint32_t store_buffers,
                                        int warp) {
  OutgoingRows outgoing(store_buffers, warp);
  bool holds_rows = false;
  for_each_tile(operands, [&](Tile tile) {
    Sums sums;
    ring.wait_until_full();
    multiply_stage<Into::kOverwrite>(sums, current_stage(stages, ring), warp / 4);
    ring.advance();
    if (holds_rows) outgoing.send(c_map);

#pragma unroll 1
    for (int step = 1; step < operands.splits.steps(); ++step, ring.advance()) {
      // Two warpgroups cover each other's gaps, so each frees its stage as early as it can. One
      // alone has to queue its next product first.
      if constexpr (Config::kWarpgroups > 1) finish_previous<0>(ring);
      ring.wait_until_full();
      multiply_stage<Into::kAccumulate>(sums, current_stage(stages, ring), warp / 4);
      if constexpr (Config::kWarpgroups == 1) finish_previous<1>(ring);
    }
    finish_previous<0>(ring);
    ptx::pin(sums);

    if constexpr (Schedule::kTmaStores) {
      outgoing.take(sums, tile);
      holds_rows = Schedule::kDeferredStores;
      if (!holds_rows) outgoing.send(c_map);
    } else {
      store_directly(sums, operands.splits.destination(operands.c), tile, warp);
    }
  });
  if (holds_rows) outgoing.send(c_map);
  outgoing.drain();
}

__global__ void __launch_bounds__(kThreads, 1)
    matmul_specialised(const __grid_constant__ Operands operands,
                       const __grid_constant__ CUtensorMap c_map) {
  extern __shared__ __align__(kSwizzleAlignment) char shared[];
  const uint32_t stages = ptx::shared_address(shared), store_buffers = stages + kRingBytes;
  const Stages ring(store_buffers + OutgoingRows::kSharedBytes);
  const int warp = ptx::warp_index();

  if (threadIdx.x == 0) {
    ptx::prefetch_tensor_map(operands.a);
    ptx::prefetch_tensor_map(operands.b);
    if constexpr (Schedule::kTmaStores) ptx::prefetch_tensor_map(c_map);
    ring.init(4 * Config::kWarpgroups * kClusterBlocks);  // every consumer warp of the cluster
    ptx::fence_barrier_init();
  }
  kClusterBlocks > 1 ? ptx::cluster_sync() : __syncthreads();
  if constexpr (Schedule::kOverlappedLaunch) ptx::let_next_kernel_launch();

  // Three warpgroups start with 168 registers a thread. The producer's go to the consumers.
  constexpr bool kTradesRegisters = Config::kWarpgroups == 2;
  if (warp >= 4 * Config::kWarpgroups) {
    if constexpr (kTradesRegisters) ptx::shrink_registers_to<40>();
    if (warp == 4 * Config::kWarpgroups && ptx::elect_one()) produce(operands, stages, ring);
  } else {
    if constexpr (kTradesRegisters) ptx::grow_registers_to<232>();
    consume(operands, c_map, stages, ring, store_buffers, warp);
  }
}

void run(const Call& call) {
  const Operands operands(call);
  unsigned clusters = Order(operands.c).count();
  if constexpr (Schedule::kPersistent) {
    // The fewest clusters that need no extra turn: the others would only draw power.
    const unsigned turns = ceil_div(clusters, sm_count(call) / kClusterBlocks);
    clusters = ceil_div(clusters, turns);
  }
  const Launch shape{
      .grid = dim3(clusters * kClusterBlocks, operands.splits.count()),
      .block = kThreads,
      .shared_bytes = kRingBytes + OutgoingRows::kSharedBytes + int{sizeof(Stages::Barriers)},
      .cluster = kClusterBlocks,
      .overlap_previous = Schedule::kOverlappedLaunch};
  const CUtensorMap c_map =
      Schedule::kTmaStores ? tile_map(call.outputs[0], OutgoingRows::kRows) : CUtensorMap{};
  launch<matmul_specialised>(call, shape, operands, c_map);
  operands.splits.add_up(call, operands.c);
}

}  // namespace cookbook::matmul

COOKBOOK_ENTRY(cookbook::matmul::run)
