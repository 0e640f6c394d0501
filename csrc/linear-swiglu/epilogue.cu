// Two library products write gate and up to DRAM, and a third kernel reads them back to write the
// result: five arrays move, and the tensor cores idle while three of them do. Here a tile of our
// Hopper matmul takes half its columns from each weight, so the thread that sums an element of gate
// also sums its partner in up. The *epilogue*, the code between a tile's last product and its
// stores, applies the gate in registers. One array moves, and the tensor pipe should stay as full
// as in a plain product.
//
//                     128 rows of     128 rows of
//                     gate_weight     up_weight
//     128 rows of x  |  gate sums    |  up sums      |  ->  |  silu(gate) up  |
#include "common/ring.cuh"
#include "linear-swiglu/gated_rows.cuh"

namespace cookbook::linear_swiglu {

// A finished tile leaves one piece at a time, each behind a product of the next tile. Otherwise
// the tensor cores wait while every thread takes 64 exponentials and as many reciprocals.
constexpr bool kSpreadEpilogue = SPREAD_EPILOGUE;

// The rest is the schedule of the matmul's top rung, whose ladder explains each part.
constexpr int kClusterBlocks = 2;  // one above the other, so they share the weights
constexpr int kConsumerWarps = 4 * Config::kWarpgroups;
constexpr unsigned kThreads = (Config::kWarpgroups + 1) * ptx::kWarpgroupThreads;
constexpr int kRingBytes = Config::kStages * kStageBytes;
using Stages = Ring<Config::kStages>;
using Order = TileOrder<Config::kTileM * kClusterBlocks, kColumns, BAND / kClusterBlocks>;
static_assert(Config::kWarpgroups == 2 && Config::kA == Major::kK && Config::kB == Major::kK);

struct Sources {
  CUtensorMap x, gate_weight, up_weight;
  Order order;
  int steps;

  explicit Sources(const Call& call)
      : x(tile_map(call.inputs[0], kPanel)),
        gate_weight(tile_map(call.inputs[1], kPanel)),
        up_weight(tile_map(call.inputs[2], kPanel)),
        order(Matrix<Element>(call.outputs[0])),
        steps(ceil_div(call.inputs[0].size[1], kTileK)) {}
};

__device__ __forceinline__ int cluster_rank() { return blockIdx.x % kClusterBlocks; }

template <class Work>
__device__ __forceinline__ void for_each_tile(const Order& order, Work work) {
  for (unsigned i = blockIdx.x / kClusterBlocks; i < order.count();
       i += gridDim.x / kClusterBlocks) {
    const Tile corner = order[i];
    work(Tile{corner.row + cluster_rank() * Config::kTileM, corner.column});
  }
}

__device__ __forceinline__ void produce(const Sources& from, uint32_t stages, Stages ring) {
  constexpr int kWeightBytes = kPanels * kPanelBytes;
  const Sharers cluster{kClusterBlocks, cluster_rank(), (1 << kClusterBlocks) - 1};
  ptx::wait_for_previous_kernel();  // every store follows from a load, so this orders the block
  bool backwards = false;
  for_each_tile(from.order, [&](Tile tile) {
    for (int i = 0; i < from.steps; ++i, ring.advance()) {
      const int step = backwards ? from.steps - 1 - i : i;
      const uint32_t x = stages + ring.slot() * kStageBytes, full = ring.full(ring.slot());
      const uint32_t gate = x + kABytes, up = gate + kWeightBytes;
      ring.wait_until_empty();
      ptx::barrier_expect_bytes(full, kStageBytes);
      load_panels<Major::kK, Config::kTileM>(x, from.x, full, tile.row, step, {});
      load_panels<Major::kK, kColumns>(gate, from.gate_weight, full, tile.column, step, cluster);
      load_panels<Major::kK, kColumns>(up, from.up_weight, full, tile.column, step, cluster);
    }
    backwards = !backwards;
  });
  // The other block still arrives on this one's barriers, so it has to stay until it has.
  for (int i = 0; i < Config::kStages; ++i, ring.advance()) ring.wait_until_empty();
}

__device__ __forceinline__ void consume(const Sources& from, GatedRows outgoing, uint32_t stages,
                                        Stages ring, int warpgroup) {
  Sums sums;
  const auto multiply_next = [&]<Into kInto>(auto meanwhile) {
    ring.wait_until_full();
    multiply_stage<kInto>(sums, stages + ring.slot() * kStageBytes, warpgroup);
    meanwhile();
    ptx::wgmma_wait<0>();
    ring.release<kClusterBlocks>(ring.slot());
    ring.advance();
  };
  for_each_tile(from.order, [&](Tile tile) {
    multiply_next.template operator()<Into::kOverwrite>([] {});
    const int hidden = kSpreadEpilogue ? min(outgoing.pieces(), from.steps - 1) : 0;
#pragma unroll
    for (int piece = 0; piece < kMostPieces; ++piece) {
      if (piece >= hidden) break;
      multiply_next.template operator()<Into::kAccumulate>([&] { outgoing.send(piece); });
    }
#pragma unroll 1
    for (int step = 1 + hidden; step < from.steps; ++step) {
      multiply_next.template operator()<Into::kAccumulate>([] {});
    }
    ptx::pin(sums);
    if constexpr (kSpreadEpilogue) outgoing.send_from(hidden);  // after a sum of too few steps
    outgoing.take(sums, tile);
    if constexpr (!kSpreadEpilogue) outgoing.send_from(0);
  });
  if constexpr (kSpreadEpilogue) outgoing.send_from(0);
  outgoing.drain();
}

__global__ void __launch_bounds__(kThreads, 1)
    gated_product(const __grid_constant__ Sources from, const __grid_constant__ Destinations to) {
  extern __shared__ __align__(kSwizzleAlignment) char shared[];
  const uint32_t stages = ptx::shared_address(shared), store_buffers = stages + kRingBytes;
  const Stages ring(store_buffers + GatedRows::kSharedBytes);
  const int warp = ptx::warp_index();

  if (threadIdx.x == 0) {
    ptx::prefetch_tensor_map(from.x);
    ptx::prefetch_tensor_map(from.gate_weight);
    ptx::prefetch_tensor_map(from.up_weight);
    ring.init(kConsumerWarps * kClusterBlocks);
    ptx::fence_barrier_init();
  }
  ptx::cluster_sync();
  ptx::let_next_kernel_launch();

  // Three warpgroups start with 168 registers a thread. The producer's go to the consumers.
  if (warp >= kConsumerWarps) {
    ptx::shrink_registers_to<40>();
    if (warp == kConsumerWarps && ptx::elect_one()) produce(from, stages, ring);
  } else {
    ptx::grow_registers_to<232>();
    consume(from, GatedRows(to, store_buffers, warp), stages, ring, warp / 4);
  }
}

// Takes x and the two weights, row by row. Gives the result, and gate and up if there is room.
void run(const Call& call) {
  const Sources from(call);
  // The fewest clusters that need no extra turn: the others would only draw power.
  const unsigned turns = ceil_div(from.order.count(), sm_count(call) / kClusterBlocks);
  const Launch shape{
      .grid = ceil_div(from.order.count(), turns) * kClusterBlocks,
      .block = kThreads,
      .shared_bytes = kRingBytes + GatedRows::kSharedBytes + int{sizeof(Stages::Barriers)},
      .cluster = kClusterBlocks,
      .overlap_previous = true};
  launch<gated_product>(call, shape, from, Destinations(call));
}

}  // namespace cookbook::linear_swiglu

COOKBOOK_ENTRY(cookbook::linear_swiglu::run)
