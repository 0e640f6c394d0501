// Warp specialisation. While every warp both fetches and computes, the block meets at a barrier
// for each tile, and every block fetches the keys anew for its 64 rows. Here one producer warp
// runs ahead, filling a ring of tiles that four consumer warpgroups share. They drift apart, so
// that one's softmax runs under another's products. The L2 should be far less busy.
//
// Alone, this loses. Several small blocks on an SM covered for each other while one waited for its
// first tiles; now one block fills the SM, and nothing runs during that wait. The next rung
// removes it. Every later rung is a switch of this kernel.
#include <cstddef>

#include "attention/hopper/arguments.cuh"
#include "attention/hopper/epilogue.cuh"
#include "attention/hopper/long_sums.cuh"
#include "attention/hopper/products.cuh"
#include "attention/hopper/schedule.cuh"
#include "common/ring.cuh"

namespace cookbook::hopper {

constexpr int kConsumerWarps = 4 * Config::kConsumers;
constexpr int kThreads = (Config::kConsumers + 1) * ptx::kWarpgroupThreads;

// The producer's warpgroup hands most of its share of the SM's registers to the consumers.
constexpr int kProducerRegisters = Config::kConsumers == 2 ? 40 : 32;
constexpr int kLaunchRegisters = 65536 / kThreads / 8 * 8;
constexpr int kConsumerRegisters =
    (kLaunchRegisters * (Config::kConsumers + 1) - kProducerRegisters) / Config::kConsumers / 8 * 8;

// Two slots of queries, so that the next job's arrive early. A slot of the key ring holds what one
// step multiplies: a tile of keys, and the values of the tile before it.
constexpr int kQuerySlots = 2;
constexpr int kQuerySlotBytes = Config::kConsumers * kQueryTileBytes;
constexpr int kKeySlotBytes = 2 * kKeyTileBytes;
using QueryRing = Ring<kQuerySlots, PackedCursor<kQuerySlots>>;
using KeyRing = Ring<Config::kKeySlots, PackedCursor<Config::kKeySlots>>;

struct Shared {
  char queries[kQuerySlots][kQuerySlotBytes];
  char keys[Config::kKeySlots][kKeySlotBytes];
  uint32_t ones[kOnesBytes / 4];
  QueryRing::Barriers query_barriers;
  KeyRing::Barriers key_barriers;
  Job jobs[kQuerySlots];  // guarded by the barriers of the queries' slot

  __device__ __forceinline__ uint32_t address() const { return ptx::shared_address(this); }

  __device__ __forceinline__ uint32_t query_slot(int slot) const {
    return address() + offsetof(Shared, queries) + slot * kQuerySlotBytes;
  }
  __device__ __forceinline__ uint32_t key_slot(int slot) const {
    return address() + uint32_t{offsetof(Shared, keys)} + slot * kKeySlotBytes;
  }

  __device__ __forceinline__ QueryRing query_ring() const {
    return QueryRing(address() + offsetof(Shared, query_barriers));
  }
  __device__ __forceinline__ KeyRing key_ring() const {
    return KeyRing(address() + offsetof(Shared, key_barriers));
  }
};
static_assert(sizeof(Shared) <= 227 * 1024, "Hopper's limit for a block");

// Runs in one warp, whose elected lane issues the copies.
__device__ __forceinline__ void produce(const Arguments& arguments, const Schedule& schedule,
                                        Shared& shared) {
  QueryRing query_ring = shared.query_ring();
  KeyRing key_ring = shared.key_ring();
  // Planning a job reads a key mask, which the previous kernel may still be writing.
  if (Config::kOverlapLaunch && Mask::kKind == MaskKind::kKeys) ptx::wait_for_previous_kernel();

  for (int wave = 0; schedule.has_job_in(wave); ++wave) {
    const Job job = schedule.job_in(wave, arguments.heads, arguments.mask);
    const int key_head = unsigned(job.head) / arguments.heads_per_key_head;
    const auto queries = [&](int tile) {
      return TileSource{arguments.queries, job.batch, job.head, job.first_row + tile * kRowTile};
    };
    const auto keys = [&](int tile) {
      return TileSource{arguments.keys, job.batch, key_head, tile * Config::kKeyTile};
    };
    const auto values = [&](int tile) {
      return TileSource{arguments.values, job.batch, key_head, tile * Config::kKeyTile};
    };

    if (Config::kOverlapLaunch && wave == 0) {
      if (ptx::elect_one()) {
        keys(0).prefetch();
        for (int tile = 0; tile < job.row_tiles; ++tile) queries(tile).prefetch();
        values(0).prefetch();
        if (job.key_tiles > 1) keys(1).prefetch();
      }
      ptx::wait_for_previous_kernel();
    }

    const int query_slot = query_ring.next_empty();
    const uint32_t queries_full = query_ring.full(query_slot);
    if (ptx::elect_one()) {
      shared.jobs[query_slot] = job;
      ptx::barrier_expect_bytes(queries_full, job.row_tiles * kQueryTileBytes);
      for (int tile = 0; tile < job.row_tiles; ++tile) {
        queries(tile).load<kQueryPanelBytes>(shared.query_slot(query_slot) + tile * kQueryTileBytes,
                                             queries_full);
      }
    }

#pragma unroll 1
    for (int step = 0; step <= job.key_tiles; ++step) {
      // At the start every SM asks at once. Holding back lets everyone's first tiles land first.
      if (wave == 0 && step == 2) ptx::barrier_wait(queries_full, 0);

      const int slot = key_ring.next_empty();
      if (!ptx::elect_one()) continue;
      const bool has_keys = step < job.key_tiles, has_values = step > 0;
      const uint32_t tile = shared.key_slot(slot), full = key_ring.full(slot);
      ptx::barrier_expect_bytes(full, (has_keys + has_values) * kKeyTileBytes);
      if (has_keys) keys(step).load<kKeyPanelBytes>(tile, full);
      if (has_values) values(step - 1).load<kKeyPanelBytes>(tile + kKeyTileBytes, full);
    }
  }
}

// Consumer c waits for its turn on named barrier 1 + c, where the one before it arrives.
struct Turns {
  static constexpr int kPair = 2 * ptx::kWarpgroupThreads;
  int consumer;

  __device__ __forceinline__ void wait() const {
    if constexpr (Config::kTakeTurns) ptx::named_barrier_sync(1 + consumer, kPair);
  }
  __device__ __forceinline__ void pass() const {
    const int next = (consumer + 1) % Config::kConsumers;
    if constexpr (Config::kTakeTurns) ptx::named_barrier_arrive(1 + next, kPair);
  }
};

class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Arguments& arguments, Shared& shared, int warp)
      : arguments_(arguments), shared_(shared), consumer_(warp / 4), warp_in_group_(warp % 4) {}

  __device__ __forceinline__ void run(const Schedule& schedule) {
    if (consumer_ == Config::kConsumers - 1) turns_.pass();
    for (int wave = 0; schedule.has_job_in(wave); ++wave) {
      const int slot = query_ring_.next_full();
      if (Config::kStaggerNs > 0 && wave == 0) __nanosleep(consumer_ * Config::kStaggerNs);
      const Job& job = shared_.jobs[slot];
      const int end_row = job.first_row + (consumer_ + 1) * kRowTile;
      const int own_tiles =
          consumer_ < job.row_tiles ? key_tiles_for(arguments_.mask, end_row, job.keys) : 0;
      if (own_tiles > 0) {
        attend(job, shared_.query_slot(slot) + consumer_ * kQueryTileBytes, own_tiles);
      } else {
        release_spent_queries();
        skip_step();
      }
#pragma unroll 1
      for (int tile = own_tiles; tile < job.key_tiles; ++tile) skip_step();
      spent_slot_ = slot;
    }
    wait_for_stored_rows();
  }

 private:
  // All of attention for this warpgroup's 64 rows, in tiles + 1 steps.
  __device__ __forceinline__ void attend(const Job& job, uint32_t query_tile, int tiles) {
    const int row_in_job = consumer_ * kRowTile + warp_in_group_ * kWarpRows;
    WarpMask mask(arguments_.mask, arguments_.scale, job.keys, job.batch, job.head,
                  job.first_row + row_in_job);
    const Queries queries(query_tile, warp_in_group_);
    Softmax softmax(arguments_.scale);
    Scores scores;
    Weights weights;
    Output output = {};
    LongSums long_sums;

    // Scores that once outgrew a guess are likely to do so again, so the warp then stops guessing.
    int hopeful_tiles = min(most_hopeful_tiles_, mask.first_touched_tile());
    const auto weigh = [&]<bool kFirstTile>(std::bool_constant<kFirstTile>, int tile) {
      if (Config::kRescale == Rescale::kOptimistic && tile < hopeful_tiles) {
        if (softmax.try_weights<kFirstTile>(scores, weights)) return;
        most_hopeful_tiles_ = hopeful_tiles = 0;
      }
      mask.apply(scores, tile * Config::kKeyTile);
      softmax.weigh<kFirstTile>(scores, weights, output);
    };
    const auto begin_step = [&] {
      ptx::pin(output);
      pin(weights);
      return wait_for_step();
    };

    int slot = wait_for_step();
    start_scores(scores, queries, keys_in(slot));
    end_step(slot);
    ptx::pin(scores);
    weigh(std::true_type{}, 0);
    release_spent_queries();

#pragma unroll 1
    for (int tile = 1; tile < tiles; ++tile) {
      long_sums.flush_if_due(tile, output, softmax);
      slot = begin_step();
      if constexpr (Config::kOrder == Order::kSerial) {
        start_output(output, weights, values_in(slot), ones());
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::wgmma_fence();
        start_scores(scores, queries, keys_in(slot));
      } else {
        start_scores(scores, queries, keys_in(slot));
        if constexpr (Config::kOrder == Order::kOverlapped) ptx::wgmma_commit();
        start_output(output, weights, values_in(slot), ones());
      }

      if constexpr (Config::kOrder == Order::kOverlapped) {
        end_step_under_softmax(slot, tile, mask, softmax, scores, output);
        round_to_weights(scores, weights);
      } else {
        end_step(slot);
        ptx::pin(scores);
        ptx::pin(output);
        weigh(std::false_type{}, tile);
      }
    }

    slot = begin_step();
    start_output(output, weights, values_in(slot), ones());
    end_step(slot);
    ptx::pin(output);
    long_sums.restore(tiles, output, softmax);
    store_rows(arguments_, output, softmax, query_tile, warp_in_group_, job.batch, job.head,
               job.first_row + row_in_job);
  }

  // Waits for the next slot's tiles, and for this warpgroup's turn.
  __device__ __forceinline__ int wait_for_step() {
    const int slot = key_ring_.next_full();
    turns_.wait();
    ptx::wgmma_fence();
    return slot;
  }

  // Waits for the products that were started, and frees their tiles.
  __device__ __forceinline__ void end_step(int slot) {
    ptx::wgmma_commit();
    turns_.pass();
    ptx::wgmma_wait<0>();
    key_ring_.release(slot);
  }

  // The same, but the scores are exponentiated as soon as they are there, while P V still runs.
  __device__ __forceinline__ void end_step_under_softmax(int slot, int tile, WarpMask& mask,
                                                         Softmax& softmax, Scores& scores,
                                                         Output& output) {
    ptx::wgmma_commit();
    turns_.pass();
    ptx::wgmma_wait<1>();
    ptx::pin(scores);
    mask.apply(scores, tile * Config::kKeyTile);
    const Correction correction = softmax.exponentiate<false>(scores);
    ptx::pin(scores);
    // Behind this branch, ptxas does not hoist the last wait above the exponentials.
    if (correction.needed) {
      ptx::wgmma_wait<0>();
      ptx::pin(output);
      correction.apply(output);
    }
    ptx::wgmma_wait<0>();
    ptx::pin(output);
    key_ring_.release(slot);
  }

  // A step that only other warpgroups need still counts on this one's release, and on its turn.
  __device__ __forceinline__ void skip_step() {
    key_ring_.release(key_ring_.next_full());
    turns_.wait();
    turns_.pass();
  }

  // The last job's output left through its query slot. Freeing that late hides the store.
  __device__ __forceinline__ void release_spent_queries() {
    if (spent_slot_ < 0) return;
    wait_for_stored_rows();
    query_ring_.release(spent_slot_);
  }

  __device__ __forceinline__ TileAddress keys_in(int slot) const {
    return ring_start_ + slot * tile_address(kKeySlotBytes);
  }
  __device__ __forceinline__ TileAddress values_in(int slot) const {
    return keys_in(slot) + tile_address(kKeyTileBytes);
  }
  __device__ __forceinline__ TileAddress ones() const {
    return ring_start_ + tile_address(offsetof(Shared, ones) - offsetof(Shared, keys));
  }

  const Arguments& arguments_;
  Shared& shared_;
  int consumer_, warp_in_group_;
  Turns turns_{consumer_};
  QueryRing query_ring_ = shared_.query_ring();
  KeyRing key_ring_ = shared_.key_ring();
  TileAddress ring_start_ = tile_address(shared_.key_slot(0));
  int spent_slot_ = -1;
  int most_hopeful_tiles_ = INT_MAX;
};

__global__ void __launch_bounds__(kThreads, 1)
    attention(const __grid_constant__ Arguments arguments,
              const __grid_constant__ Schedule schedule) {
  extern __shared__ __align__(kSwizzleAlignment) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int warp = ptx::warp_index();

  if (warp == 0) {
    shared.query_ring().init_as_warp(kConsumerWarps);
    shared.key_ring().init_as_warp(kConsumerWarps);
    ptx::fence_barrier_init();
  } else if (warp == 1 && ptx::elect_one()) {
    ptx::prefetch_tensor_map(arguments.queries);
    ptx::prefetch_tensor_map(arguments.keys);
    ptx::prefetch_tensor_map(arguments.values);
    ptx::prefetch_tensor_map(arguments.output);
  }
  if constexpr (Config::kTensorSums) {
    for (int i = threadIdx.x; i < kOnesBytes / 4; i += kThreads)
      shared.ones[i] = pack<Element>(1, 1);
    ptx::fence_async_proxy();
  }
  __syncthreads();
  if constexpr (Config::kOverlapLaunch) ptx::let_next_kernel_launch();

  // Consumers touch global memory only after a copy has landed, so only the producer has to wait
  // for the previous kernel.
  if (warp >= kConsumerWarps) {
    ptx::shrink_registers_to<kProducerRegisters>();
    if (warp == kConsumerWarps) produce(arguments, schedule, shared);
  } else {
    ptx::grow_registers_to<kConsumerRegisters>();
    Consumer(arguments, shared, warp).run(schedule);
  }
}

void run(const Call& call) {
  const Schedule schedule = Schedule::of(call.inputs[0], sm_count(call));
  const Launch shape{.grid = dim3(schedule.blocks),
                     .block = kThreads,
                     .shared_bytes = sizeof(Shared),
                     .overlap_previous = Config::kOverlapLaunch};
  launch<attention>(call, shape, Arguments::of(call), schedule);
}

}  // namespace cookbook::hopper

COOKBOOK_ENTRY(cookbook::hopper::run)
