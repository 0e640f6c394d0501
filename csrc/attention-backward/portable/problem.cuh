// A call's tensors and sizes, and how its work is cut into items and steps.
#pragma once

#include "attention-backward/portable/config.cuh"
#include "attention/cap.cuh"
#include "attention/dropout.cuh"
#include "attention/packing.cuh"

namespace cookbook::attention_backward {

// What the main kernel needs to know of each query in a tile. With z the scaled and masked score,
// P = exp2((z - peak) log2(e) - offset).
struct alignas(16) RowTerms {
  float offset[kQueryTile];
  float minus_delta[kQueryTile];  // dS = P (dP - delta), where delta = dO . O
  float peak[kQueryTile];         // 0, unless the row's maximum is too large to fold into `offset`
  Dropout::Stream stream;
  int has_peaks;
};

// A block's work: one tile of keys, against every query that sees it.
struct Item {
  Sequence sequence;
  int batch, kv_head;
  int first_key;   // negative: this block has none
  int first_slot;  // of its sequence's query tiles
  Span query_tiles;
};

// One tile of queries of one head. Steps go from the last tile to the first, and in each through
// the heads that share the keys. So all of a head's items reach a tile at about the same time.
struct Step {
  int tile, head_in_group;
};

struct Problem {
  Matrices q, k, v, out, grad_out, dq;
  Matrices dk, dv;         // or their shares
  Matrices mask_gradient;  // may be null
  Mask mask;
  Sequence whole;  // every sequence, unless they are packed
  int dim, value_dim;
  int heads;
  // Heads of dK and dV. Each sums `group` query heads; `shares` of them read one head of K and V.
  int kv_heads, group, shares;
  int all_kv_heads;  // over the whole batch
  int heads_per_band;
  int query_tiles, key_tiles;  // of a head; at most that many, if it is packed
  float scale;
  float gradient_scale;  // of dQ and dK
  bool deterministic, is_packed, has_cap, has_dropout;

  RowTerms* row_terms;  // for each query tile
  float* dq_sums;
  int* dq_counts;  // how many key tiles have added to each piece
  int* next_ticket;
  Packing packing;
  int* sequence_of_slot;
  Cap cap;
  Dropout dropout;

  // Every packed sequence starts a new query tile. This numbers them with no sum over sequences,
  // at the price of leaving up to one number unused after each.
  __device__ static int first_slot(int index, int first_row) {
    return first_row / kQueryTile + index;
  }

  // Heads are taken a band at a time, few enough for their Q, dO and sums to stay in L2. In a band
  // every head's first key tile comes first, since those are the longest items of a causal problem.
  __device__ Item item(int ticket) const {
    const int tiles = is_packed ? packing.summary->parts : key_tiles;
    if (ticket >= all_kv_heads * tiles) return {.first_key = -1};
    const int band_start = ticket / tiles / heads_per_band * heads_per_band;
    const int band_heads = min(heads_per_band, all_kv_heads - band_start);
    const int in_band = ticket - band_start * tiles, head = band_start + in_band % band_heads;
    Item item{whole, head / kv_heads, head % kv_heads, in_band / band_heads * kKeyTile};
    if (is_packed) {
      const Part part = packing.parts[in_band / band_heads];
      item.sequence = packing.sequences[part.sequence];
      item.first_key = part.index * kKeyTile;
      item.first_slot = first_slot(part.sequence, item.sequence.query_start);
    }
    const Sequence& sequence = item.sequence;
    const int first = max(0, sequence.first_query(item.first_key));
    const int end = sequence.end_query(min(item.first_key + kKeyTile, sequence.keys));
    if (first < end) item.query_tiles = {first / kQueryTile, ceil_div(end, kQueryTile)};
    return item;
  }

  __device__ Step after(Step step) const {
    const bool is_last_head = step.head_in_group + 1 == group;
    return {step.tile - is_last_head, is_last_head ? 0 : step.head_in_group + 1};
  }

  __device__ int head(const Item& item, Step step) const {
    return item.kv_head * group + step.head_in_group;
  }

  // Among the query tiles of all heads.
  __device__ int tile_number(const Item& item, Step step) const {
    return (item.batch * heads + head(item, step)) * query_tiles + item.first_slot + step.tile;
  }

  __device__ float* dq_sum(int tile_number) const {
    return dq_sums + int64_t{tile_number} * (kQueryTile * kHeadDim);
  }
};

// How packing.cuh cuts a sequence into key tiles. They all cost the same, which keeps them in their
// order, and together while their queries are in L2.
struct KeyCutter {
  int* sequence_of_slot;

  __device__ static int parts(const Sequence& sequence) {
    return ceil_div(sequence.keys, kKeyTile);
  }
  __device__ static int cost(const Sequence& sequence, int) { return sequence.queries; }

  __device__ void note(int index, const Sequence& sequence) const {
    const int end = Problem::first_slot(index + 1, sequence.query_rows().end);
    for (int slot = Problem::first_slot(index, sequence.query_start); slot < end; ++slot) {
      sequence_of_slot[slot] = index;
    }
  }
};

// Where the sum for a row and column of a query tile lies among that tile's.
__device__ constexpr unsigned place_of_sum(unsigned row, unsigned column) {
  if (!Config::kCoalescedSums) return row * kHeadDim + column;
  const unsigned block = row / 16 * (kHeadDim / 8) + column / 8;  // of 16 × 8
  const unsigned held_in = row / 8 % 2 * 2 + column % 2, lane = row % 8 * 4 + column % 8 / 2;
  return (block * 4 + held_in) * kWarp + lane;
}

}  // namespace cookbook::attention_backward
