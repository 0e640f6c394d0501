// Decoding has a query or a few for each head, so nearly all of its time goes to reading K and V.
// The prefill kernel gives each query head a block of its own, which reads its group's keys once
// more and fills one row of a tall tile. Here a block takes all the heads that share a key head, as
// the rows of one short tile, and its warps take different keys. Each key is read once: the bytes
// from L2 should fall by the size of the group, and DRAM's throughput rise toward its peak.
#include <climits>

#include "attention-decode/cache.cuh"
#include "attention-decode/logits.cuh"
#include "attention-decode/merge.cuh"
#include "attention-decode/products.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::decode {

constexpr int kRingBytes = kStages * kStageBytes;
constexpr int kSharedBytes = std::max(kRingBytes + Queries::kSharedBytes, SharedParts::kBytes);
static_assert(kSharedBytes <= 99 * 1024, "an L4 gives a block no more");

// The warps that read a tile. With 16 rows, each reads only the keys that it has copied itself.
__device__ __forceinline__ void sync_readers() { kRowWarps == 1 ? __syncwarp() : __syncthreads(); }

__global__ void __launch_bounds__(kThreads, 1) attend(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char shared[];
  const uint32_t ring = ptx::shared_address(shared);
  const auto stage_of = [&](unsigned tile) { return ring + tile % kStages * kStageBytes; };

  // Unless it takes indices from the device, a block finds its keys while the last kernel runs.
  if constexpr (kLaunchesEarly) {
    if (a.has_indices()) ptx::wait_for_previous_kernel();
  }
  const Job job(a);
  Loader loader(a, job);
  if constexpr (kLaunchesEarly) ptx::wait_for_previous_kernel(), ptx::let_next_kernel_launch();
#pragma unroll 1
  for (int tile = 0; tile < kStages - 1; ++tile) loader.start(tile, stage_of(tile));
  Queries queries(a, job, reinterpret_cast<uint4*>(shared + kRingBytes));
  Logits logits(a, job);
  append(a, job);

  RunningSoftmax softmax;
  Output out;
#pragma unroll 1
  for (int tile = 0; tile < job.tiles; ++tile) {
    // The tile to fetch goes into the stage of the last one, which every warp must have left.
    const auto fetch = [&] { loader.start(tile + kStages - 1, stage_of(tile + kStages - 1)); };
    if constexpr (kStages == 1) sync_readers(), fetch();
    ptx::wait_for_copies<kStages == 1 ? 0 : kStages - 2>();
    if constexpr (kWgmma) ptx::fence_async_proxy();
    sync_readers();
    if constexpr (kStages > 1 && !kWgmma) fetch();

    Scores scores;
    multiply_keys(scores, queries, stage_of(tile));
    if constexpr (kWgmma) fetch();  // while the product runs
    wait_for_scores(scores);
    logits.make(scores, tile);
    softmax.update(scores, out);
    multiply_values(out, scores, stage_of(tile) + kTileBytes);
  }
  __syncthreads();
  finish_block(a, job, softmax, out, {reinterpret_cast<float*>(shared)});
}

void run(const Call& call) {
  const Arguments a = Arguments::of(call);
  require(kMergesInCluster || !a.is_cluster(), "splits need a workspace");
  const int64_t blocks = int64_t{a.batch} * a.splits * a.kv_heads * a.row_tiles;
  require(blocks <= INT_MAX, "decoding takes fewer than 2^31 blocks");
  const Launch shape{.grid = unsigned(blocks),
                     .block = kThreads,
                     .shared_bytes = kSharedBytes,
                     .cluster = unsigned(a.is_cluster() ? a.splits : 1),
                     .overlap_previous = kLaunchesEarly};
  launch<attend>(call, shape, a);
  if (kSplitsKeys && a.partials) launch_merge(call, a);
}

}  // namespace cookbook::decode

COOKBOOK_ENTRY(cookbook::decode::run)
