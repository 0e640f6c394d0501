// A consumer: one warpgroup, which does all of attention for its 64 rows of each job.
#pragma once

#include "attention/hopper/epilogue.cuh"
#include "attention/hopper/long_sums.cuh"
#include "attention/hopper/schedule.cuh"
#include "attention/hopper/weigher.cuh"

namespace cookbook::hopper {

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
    for (int wave = 0; schedule.has_job_in(wave, arguments_); ++wave) {
      const int slot = query_ring_.next_full();
      if (Config::kStaggerNs > 0 && wave == 0) __nanosleep(consumer_ * Config::kStaggerNs);
      const Job& job = shared_.jobs[Config::kWide ? wave % kJobSlots : slot];
      const Span own = job.steps_of(consumer_, arguments_);
#pragma unroll 1
      for (int step = 0; step < own.begin; ++step) skip_step(step);
      if (own.end > 0) {
        attend(job, shared_.query_slot(slot) + consumer_ * kQueryTileBytes, own);
      } else {
        release_queries();
        skip_step(0);
      }
#pragma unroll 1
      for (int step = own.end; step < job.steps; ++step) skip_step(step + 1);
      spent_slot_ = slot;
    }
    wait_for_stored_rows();
  }

 private:
  // Takes one step more than it has tiles, since a step multiplies the values of the tile before.
  __device__ __forceinline__ void attend(const Job& job, uint32_t query_tile, Span steps) {
    const WarpRows rows{
        job.sequence(arguments_), job.batch, job.head,
        job.rows_of(consumer_).begin + warp_in_group_ * kWarpRows,
        !Features::kPacked || unsigned(job.packed_index) < arguments_.packing.given};
    char* const bias_stage = shared_.spare + (4 * consumer_ + warp_in_group_) * kBiasStageBytes;
    Weigher weigher(arguments_, job, rows, bias_stage, most_hopeful_tiles_);
    const Queries queries(query_tile, warp_in_group_);
    Scores scores;
    Weights weights;
    Output output = {};
    LongSums long_sums;

    int first_tile = Features::kWindow ? job.first_key_tile + steps.begin : 0;
    // Under a tile map the steps are not neighbouring tiles, and the slot says which each is.
    const auto expect = [&](int& tile, int slot) {
      if constexpr (Mask::kKind == MaskKind::kTiles) {
        tile = shared_.notes[slot].key_tile;
        weigher.expect(shared_.notes[slot]);
      }
    };
    const auto begin_step = [&] {
      ptx::pin(output);
      pin(weights);
      return wait_for_step();
    };

    if (steps.begin > 0) skip_values();
    int slot = wait_for_step();
    start_scores(scores, queries, keys_in(slot));
    end_step(slot, [&] { expect(first_tile, slot); });
    ptx::pin(scores);
    weigher.weigh<true>(first_tile, scores, weights, output);
    if constexpr (!Config::kWide) release_queries();

#pragma unroll 1
    for (int done = 1; done < steps.size(); ++done) {
      int tile = first_tile + done;
      long_sums.flush_if_due(done, output, weigher.softmax);
      slot = begin_step();
      if constexpr (Config::kOrder == Order::kSerial) {
        start_output(output, weights, wait_for_values(slot), ones());
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::wgmma_fence();
        start_scores(scores, queries, keys_in(slot));
      } else {
        start_scores(scores, queries, keys_in(slot));
        if constexpr (Config::kOrder == Order::kOverlapped || Config::kWide) ptx::wgmma_commit();
        start_output(output, weights, wait_for_values(slot), ones());
      }

      if constexpr (Config::kOrder == Order::kOverlapped) {
        end_step_under_softmax(slot, tile, weigher, scores, output);
        release_values();
        round_to_weights(scores, weights);
      } else {
        end_step(slot, [&] { expect(tile, slot); });
        release_values();
        ptx::pin(scores);
        ptx::pin(output);
        // The next job's queries can then arrive during this one's last softmax.
        if (Config::kWide && done + 1 == steps.size()) release_queries();
        weigher.weigh<false>(tile, scores, weights, output);
      }
    }
    if (Config::kWide && (steps.size() == 1 || Config::kOrder == Order::kOverlapped))
      release_queries();

    slot = begin_step();
    start_output(output, weights, wait_for_values(slot), ones());
    end_step(slot, [] {});
    release_values();
    ptx::pin(output);
    long_sums.restore(steps.size(), output, weigher.softmax);
    store_rows(arguments_, output, weigher.softmax, rows, query_tile, warp_in_group_);
  }

  // Waits for the next slot's tiles, and for this warpgroup's turn.
  __device__ __forceinline__ int wait_for_step() {
    const int slot = key_ring_.next_full();
    turns_.wait();
    ptx::wgmma_fence();
    return slot;
  }

  // Waits for the products that were started, and frees their tiles.
  template <class Meanwhile>
  __device__ __forceinline__ void end_step(int slot, Meanwhile meanwhile) {
    ptx::wgmma_commit();
    turns_.pass();
    meanwhile();
    ptx::wgmma_wait<0>();
    key_ring_.release(slot);
  }

  // The same, but the scores are exponentiated as soon as they are there, while P V still runs.
  __device__ __forceinline__ void end_step_under_softmax(int slot, int tile, Weigher& weigher,
                                                         Scores& scores, Output& output) {
    ptx::wgmma_commit();
    turns_.pass();
    ptx::wgmma_wait<1>();
    ptx::pin(scores);
    const Correction correction = weigher.exponentiate(tile, scores);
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
  __device__ __forceinline__ void skip_step(int step) {
    key_ring_.release(key_ring_.next_full());
    if (step > 0) skip_values();
    turns_.wait();
    turns_.pass();
  }

  // With two slots, the last job's output left through the other one, and freeing that late hides
  // the store. With one, these are the present job's queries.
  __device__ __forceinline__ void release_queries() {
    if constexpr (Config::kWide) return query_ring_.release(0);
    if (spent_slot_ < 0) return;
    wait_for_stored_rows();
    query_ring_.release(spent_slot_);
  }

  // Only wide heads have a ring of values, to wait for and release apart from the keys.
  __device__ __forceinline__ TileAddress wait_for_values(int key_slot) {
    if constexpr (!Config::kWide) return keys_in(key_slot) + tile_address(kKeyTileBytes);
    value_ring_.wait_until_full();
    ptx::wgmma_fence();
    return ring_start_ + tile_address(kKeyRingBytes) +
           value_ring_.slot() * tile_address(kValueTileBytes);
  }
  __device__ __forceinline__ void release_values() {
    if constexpr (Config::kWide) value_ring_.release(value_ring_.slot()), value_ring_.advance();
  }
  __device__ __forceinline__ void skip_values() {
    if constexpr (Config::kWide) value_ring_.release(value_ring_.next_full());
  }

  __device__ __forceinline__ TileAddress keys_in(int slot) const {
    return ring_start_ + slot * tile_address(kKeySlotBytes);
  }
  __device__ __forceinline__ TileAddress ones() const {
    return ring_start_ + tile_address(offsetof(Shared, spare) - offsetof(Shared, keys));
  }

  const Arguments& arguments_;
  Shared& shared_;
  int consumer_, warp_in_group_;
  Turns turns_{consumer_};
  QueryRing query_ring_ = shared_.query_ring();
  KeyRing key_ring_ = shared_.key_ring();
  ValueRing value_ring_ = shared_.value_ring();
  TileAddress ring_start_ = tile_address(shared_.key_slot(0));
  int spent_slot_ = -1;
  int most_hopeful_tiles_ = INT_MAX;
};

}  // namespace cookbook::hopper
