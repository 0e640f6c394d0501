// A call's tensors and sizes, and how its work is cut into items, steps and pieces of dQ.
#pragma once

#include "attention-backward/config.cuh"
#include "attention/mask.cuh"

namespace cookbook::attention_backward {

// What the main kernel needs to know of each query in a tile. With z the scaled and masked score,
// P = exp2((z - peak) log2(e) - offset).
struct alignas(16) RowTerms {
  float offset[kQueryTile];
  float minus_delta[kQueryTile];  // dS = P (dP - delta), where delta = dO . O
  float peak[kQueryTile];         // 0, unless the row's maximum is too large to fold into `offset`
  int has_peaks;
};

// One key tile of one head, against every query that sees it. A step is one tile of those queries.
struct alignas(16) Item {
  int batch;
  int kv_head;
  int key_tile;
  int steps;  // negative: there are no more items
};

// Steps go through the heads that share the keys, each from its last query tile to its first.
struct Step {
  int head;
  int query_tile;
};

struct Problem {
  CUtensorMap q, k, v, grad_out, dq, dk, dv;
  Mask mask;
  RowTerms* row_terms;  // one for each query tile
  float* dq_sums;       // one parcel for each piece of dQ
  int* dq_counts;       // how many key tiles have added to each piece
  int* next_ticket;
  int heads, queries, keys, dim;
  // Heads of dK and dV. Each sums `group` query heads, and `shares` of them read one head of K and
  // V.
  int kv_heads, group, shares;
  int query_tiles, key_tiles;
  int all_kv_heads;    // over the whole batch
  int heads_per_band;  // see item()
  float scale;
  float gradient_scale;  // of dQ and dK
  bool deterministic;

  __device__ int first_query_tile(int key_tile) const {
    return Config::kCausal ? min(key_tile * (kKeyTile / kQueryTile), query_tiles) : 0;
  }

  __device__ int last_key_tile(int query_tile) const {
    const int last = key_tiles - 1;
    return Config::kCausal ? min(query_tile / (kKeyTile / kQueryTile), last) : last;
  }

  // Heads are taken a band at a time, few enough for their Q, dO and sums to stay in L2. In a band
  // every head's first key tile comes first: these are the longest items of a causal problem, and
  // an item only ever waits for lower key tiles, which by then have a head start.
  __device__ Item item(int ticket) const {
    if (ticket >= all_kv_heads * key_tiles) return {.steps = -1};
    // Counted from the end, so that the last band is a full one and evens out the blocks' loads.
    const int later_bands = (all_kv_heads - 1 - ticket / key_tiles) / heads_per_band;
    const int band_end = all_kv_heads - later_bands * heads_per_band;
    const int band_heads = min(heads_per_band, band_end), band_start = band_end - band_heads;
    const int in_band = ticket - band_start * key_tiles;
    const int head = band_start + in_band % band_heads, key_tile = in_band / band_heads;
    return {head / kv_heads, head % kv_heads, key_tile,
            group * (query_tiles - first_query_tile(key_tile))};
  }

  __device__ Step first_step(const Item& item) const {
    return {item.kv_head * group, query_tiles - 1};
  }

  __device__ Step after(const Item& item, const Step& step) const {
    if (step.query_tile > first_query_tile(item.key_tile)) return {step.head, step.query_tile - 1};
    return {step.head + 1, query_tiles - 1};
  }

  __device__ int tile_index(const Item& item, const Step& step) const {
    return (item.batch * heads + step.head) * query_tiles + step.query_tile;
  }

  __device__ float* dq_sum(int piece) const { return dq_sums + int64_t{piece} * kParcelFloats; }

  // Whether this item is the one that completes the step's dQ and writes the result.
  __device__ bool finishes_dq(const Item& item, const Step& step) const {
    return Config::kFusedDq && item.key_tile == last_key_tile(step.query_tile);
  }
};

// Where a consumer's piece lies in a query tile's dQ: they split the rows, or else the columns.
__device__ __forceinline__ int piece_row(int consumer) {
  return kHeadPanels == 1 ? consumer * kPanel : 0;
}

__device__ __forceinline__ int piece_column(int consumer) {
  return kHeadPanels == 1 ? 0 : consumer * kPanel;
}

}  // namespace cookbook::attention_backward
