// A writing thread: carries every third parcel from shared to global memory.
//
// A piece of dQ is a sum over key tiles, which different blocks hold. Key tile 0 stores its part,
// the following ones add theirs, and the last fetches the sum for its consumer to complete. A count
// for each piece keeps that order; in deterministic mode it orders the additions too.
#pragma once

#include "attention-backward/shared.cuh"
#include "common/ptx/bulk.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::attention_backward {

struct Writer {
  const Problem& problem;
  Shared& shared;
  Parcel& parcel;
  Cursor<kParcelTurns> turn;
  int* uncounted = nullptr;  // the count of a piece whose part is still on its way

  __device__ void count_previous_part() {
    if (uncounted == nullptr) return;
    ptx::wait_for_stores();
    ptx::increment_release(uncounted);
    uncounted = nullptr;
  }

  __device__ void wait_for_parts(int piece, int parts) {
    count_previous_part();  // never wait while others may be waiting for us
    if (parts == 0) return;
    while (ptx::load_acquire(problem.dq_counts + piece) < parts) continue;
    ptx::fence_async_proxy_global();
  }

  __device__ void add_to_dq(const Item& item, int piece) {
    shared.parcel_open[turn.slot()].arrive();
    const int stores = Config::kFusedDq ? min(item.key_tile, 1) : 0;
    wait_for_parts(piece, problem.deterministic ? item.key_tile : stores);
    shared.parcel_packed[turn.slot()].wait(turn.parity());
    if (Config::kFusedDq && item.key_tile == 0) {
      ptx::bulk_store(problem.dq_sum(piece), parcel.square(0), kParcelBytes);
    } else {
      ptx::bulk_add(problem.dq_sum(piece), parcel.square(0), kParcelBytes);
    }
    if (Config::kFusedDq || problem.deterministic) uncounted = problem.dq_counts + piece;
  }

  __device__ void finish_dq(const Item& item, const Step& step, int piece, int consumer) {
    Barrier& open = shared.parcel_open[turn.slot()];
    wait_for_parts(piece, item.key_tile);
    if (item.key_tile == 0) {
      open.arrive();
    } else {
      open.expect(kParcelBytes);
      ptx::bulk_load(parcel.square(0), problem.dq_sum(piece), kParcelBytes, open.address());
    }
    shared.parcel_packed[turn.slot()].wait(turn.parity());
    ptx::tma_store(problem.dq, parcel.square(0), piece_column(consumer),
                   step.query_tile * kQueryTile + piece_row(consumer), step.head, item.batch);
  }

  __device__ void write_dk_dv(const Item& item, int column, int consumer) {
    shared.parcel_open[turn.slot()].arrive();
    count_previous_part();
    shared.parcel_packed[turn.slot()].wait(turn.parity());
    const int row = item.key_tile * kKeyTile + consumer * kPanel;
    ptx::tma_store(problem.dk, parcel.square(0), column, row, item.kv_head, item.batch);
    ptx::tma_store(problem.dv, parcel.square(1), column, row, item.kv_head, item.batch);
  }

  // Each consumer sends a parcel for every step of an item, then one for every panel of dK and dV.
  __device__ void write_parcel(const Item& item, int index) {
    const int round = index / kConsumers, consumer = index % kConsumers;
    if (round < item.steps) {
      const int tiles = problem.query_tiles - problem.first_query_tile(item.key_tile);
      const Step first = problem.first_step(item);
      const Step step = {first.head + round / tiles, first.query_tile - round % tiles};
      const int piece = problem.tile_index(item, step) * kConsumers + consumer;
      if (problem.finishes_dq(item, step)) {
        finish_dq(item, step, piece, consumer);
      } else {
        add_to_dq(item, piece);
      }
    } else {
      write_dk_dv(item, (round - item.steps) * kPanel, consumer);
    }
    ptx::commit_stores();
    ptx::wait_for_store_reads<0>();
    turn.advance(kWriters);
  }

  __device__ void run() {
    int index = turn.slot();
    for (ItemRing items = shared.item_ring();; items.advance()) {
      items.wait_until_full();
      const Item item = shared.items[items.slot()];
      ptx::barrier_arrive(items.empty(items.slot()));
      if (item.steps < 0) break;
      const int parcels = kConsumers * (item.steps + kHeadPanels);
#pragma unroll 1
      for (; index < parcels; index += kWriters) write_parcel(item, index);
      index -= parcels;
      count_previous_part();
    }
  }
};

}  // namespace cookbook::attention_backward
