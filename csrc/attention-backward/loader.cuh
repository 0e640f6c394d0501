// The loading thread: draws the block's items and keeps the rings of tiles full.
#pragma once

#include "attention-backward/shared.cuh"
#include "common/ptx/bulk.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::attention_backward {

template <class AnyTile>
__device__ __forceinline__ void load_tile(AnyTile& tile, const CUtensorMap& map, uint32_t full,
                                          int row, int head, int batch, ptx::Evict evict) {
#pragma unroll
  for (int column = 0; column < Config::kHeadDim; column += kPanel) {
    ptx::tma_load(tile.address(0, column), map, full, column, row, head, batch, evict);
  }
}

struct Loader {
  const Problem& problem;
  Shared& shared;
  ItemRing items = shared.item_ring();
  KeyRing keys = shared.key_ring();
  QueryRing queries = shared.query_ring();

  // Tickets are drawn in order by blocks that are running, so whatever an item waits for is under
  // way somewhere, however few blocks fit on the GPU at once.
  __device__ Item announce_item() {
    const Item item = problem.item(atomicAdd(problem.next_ticket, 1));
    items.wait_until_empty();
    shared.items[items.slot()] = item;
    ptx::barrier_arrive(items.full(items.slot()));
    items.advance();
    return item;
  }

  __device__ void load_keys(const Item& item) {
    const int row = item.key_tile * kKeyTile, head = item.kv_head / problem.shares;
    const uint32_t full = keys.full(keys.slot());
    keys.wait_until_empty();
    ptx::barrier_expect_bytes(full, 2 * sizeof(KeyTile));
    load_tile(shared.k[keys.slot()], problem.k, full, row, head, item.batch, ptx::Evict::kFirst);
    load_tile(shared.v[keys.slot()], problem.v, full, row, head, item.batch, ptx::Evict::kFirst);
    keys.advance();
  }

  __device__ void load_queries(const Item& item, const Step& step) {
    const int row = step.query_tile * kQueryTile, slot = queries.slot();
    const bool last_use = item.key_tile == problem.last_key_tile(step.query_tile);
    const ptx::Evict evict = last_use ? ptx::Evict::kFirst : ptx::Evict::kNormal;
    const uint32_t full = queries.full(slot);
    queries.wait_until_empty();
    ptx::barrier_expect_bytes(full, 2 * sizeof(QueryTile) + sizeof(RowTerms));
    load_tile(shared.q[slot], problem.q, full, row, step.head, item.batch, evict);
    load_tile(shared.grad_out[slot], problem.grad_out, full, row, step.head, item.batch, evict);
    ptx::bulk_load(ptx::shared_address(&shared.row_terms[slot]),
                   problem.row_terms + problem.tile_index(item, step), sizeof(RowTerms), full);
    queries.advance();
  }

  __device__ void run() {
    for (Item item = announce_item(); item.steps >= 0; item = announce_item()) {
      if (item.steps == 0) continue;  // causal, and past the last query
      // With one stage the keys' buffer is the last to come free, so it must not hold up the rest.
      if constexpr (kKeyStages > 1) load_keys(item);
      Step step = problem.first_step(item);
#pragma unroll 1
      for (int done = 0; done < item.steps; ++done, step = problem.after(item, step)) {
        load_queries(item, step);
        if (kKeyStages == 1 && done == 0) load_keys(item);
      }
    }
  }
};

}  // namespace cookbook::attention_backward
