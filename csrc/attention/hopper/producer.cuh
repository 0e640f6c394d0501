// The producer: one warp that works out each job, and whose elected lane asks for its tiles.
#pragma once

#include "attention/hopper/schedule.cuh"
#include "attention/hopper/shared.cuh"

namespace cookbook::hopper {

// Whether planning a job reads global memory, which the previous kernel may still be writing.
constexpr bool kPlansFromMemory =
    Mask::kKind == MaskKind::kKeys || Mask::kKind == MaskKind::kTiles || Features::kPacked;

__device__ __forceinline__ void produce(const Arguments& arguments, const Schedule& schedule,
                                        Shared& shared) {
  constexpr bool kHasTileMap = Mask::kKind == MaskKind::kTiles;
  QueryRing query_ring = shared.query_ring();
  KeyRing key_ring = shared.key_ring();
  ValueRing value_ring = shared.value_ring();
  if (Config::kOverlapLaunch && kPlansFromMemory) ptx::wait_for_previous_kernel();

  for (int wave = 0; schedule.has_job_in(wave, arguments); ++wave) {
    const Job job = schedule.job_in(wave, arguments);
    const Sequence& sequence = job.sequence(arguments);
    const int key_head = unsigned(job.head) / arguments.heads_per_key_head;
    const auto queries = [&](int tile) {
      return QuerySource{{arguments.queries, job.batch, job.head, sequence.query_rows()},
                         job.first_row + tile * kRowTile};
    };
    const auto keys = [&](int tile) {
      return KeySource{{arguments.keys, job.batch, key_head, sequence.key_rows()},
                       tile * Config::kKeyTile};
    };
    const auto values = [&](int tile) {
      return ValueSource{{arguments.values, job.batch, key_head, sequence.key_rows()},
                         tile * Config::kKeyTile};
    };
    const int first_tile = Features::kWindow ? job.first_key_tile : 0;

    if (Config::kOverlapLaunch && !kPlansFromMemory && wave == 0) {
      if (ptx::elect_one()) {
        keys(first_tile).prefetch();
        for (int tile = 0; tile < job.row_tiles; ++tile) queries(tile).prefetch();
        values(first_tile).prefetch();
        if (job.steps > 1) keys(first_tile + 1).prefetch();
      }
      ptx::wait_for_previous_kernel();
    } else if (Config::kWide && ptx::elect_one()) {
      // The only slot comes free late, so the queries should by then be no further than L2.
      for (int tile = 0; tile < job.row_tiles; ++tile) queries(tile).prefetch();
    }

    const int query_slot = query_ring.next_empty();
    const uint32_t queries_full = query_ring.full(query_slot);
    if (ptx::elect_one()) {
      shared.jobs[wave % kJobSlots] = job;
      ptx::barrier_expect_bytes(queries_full, job.row_tiles * kQueryTileBytes);
      for (int tile = 0; tile < job.row_tiles; ++tile) {
        queries(tile).load(shared.query_slot(query_slot) + tile * kQueryTileBytes, queries_full);
      }
    }

    ShownTiles shown(arguments.tile_map, job);
    StepNote note = {};
#pragma unroll 1
    for (int step = 0; step <= job.steps; ++step) {
      // At the start every SM asks at once. Holding back lets everyone's first tiles land first.
      if (!Config::kWide && wave == 0 && step == 2) ptx::barrier_wait(queries_full, 0);

      const bool has_keys = step < job.steps, has_values = step > 0;
      const int value_tile = kHasTileMap ? note.key_tile : first_tile + step - 1;
      if (kHasTileMap && has_keys) note = shown.next();
      const int key_tile = kHasTileMap ? note.key_tile : first_tile + step;

      const int slot = key_ring.next_empty();
      if (ptx::elect_one()) {
        const bool with_values = has_values && !Config::kWide;
        const uint32_t tile = shared.key_slot(slot), full = key_ring.full(slot);
        if constexpr (kHasTileMap) shared.notes[slot] = note;
        ptx::barrier_expect_bytes(full, has_keys * kKeyTileBytes + with_values * kValueTileBytes);
        if (has_keys) keys(key_tile).load(tile, full);
        if (with_values) values(value_tile).load(tile + kKeyTileBytes, full);
      }
      if (Config::kWide && has_values) {
        const int slot = value_ring.next_empty();
        if (ptx::elect_one()) {
          ptx::barrier_expect_bytes(value_ring.full(slot), kValueTileBytes);
          values(value_tile).load(shared.value_slot(slot), value_ring.full(slot));
        }
      }
    }
  }
}

}  // namespace cookbook::hopper
