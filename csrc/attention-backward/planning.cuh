// Where only the GPU knows which tiles have work, small kernels list them for the main one.
#pragma once

#include "attention-backward/problem.cuh"

namespace cookbook::attention_backward {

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

// A step covers two tiles of the map along the keys, and one or two along the queries. The result
// has a bit for each step, in the even places.
__device__ __forceinline__ TileKinds step_kinds(const TileMap& map, int slice, int query_tile,
                                                int word) {
  constexpr int kRows = kQueryTile / kBitsTile;
  constexpr uint32_t kEvenBits = 0x55555555;
  TileKinds kinds = {0, ~0u};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    const TileKinds own = map.kinds_of(slice * map.query_tiles + query_tile * kRows + row, word);
    kinds = {kinds.shown | own.shown, kinds.full & own.full};
  }
  return {(kinds.shown | kinds.shown >> 1) & kEvenBits, kinds.full & kinds.full >> 1 & kEvenBits};
}

__device__ __forceinline__ bool is_unvisited(const Problem& problem, int batch, int head,
                                             const Sequence& sequence, int query_tile) {
  if constexpr (!kHasTileMap)
    return Features::kWindow && Problem::key_tiles_of(sequence, query_tile).size() == 0;
  const TileMap& map = problem.tile_map;
  uint32_t shown = 0;
  for (int word = 0; word < map.words; ++word)
    shown |= step_kinds(map, map.slice(batch, head), query_tile, word).shown;
  return shown == 0;
}

// One warp for each key tile of each slice of the mask.
template <class Lazy>
__global__ void __launch_bounds__(32) list_visits(const __grid_constant__ Problem problem) {
  const TileMap& map = problem.tile_map;
  const int slice = blockIdx.x / problem.key_tiles, first_tile = blockIdx.x % problem.key_tiles * 2;
  const int word = first_tile / TileMap::kTilesInWord;
  const uint32_t own_bit = 1u << first_tile % TileMap::kTilesInWord;
  Visit* const visits = problem.visits + blockIdx.x * problem.query_tiles;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_launch();

  int count = 0;
  for (int last = problem.query_tiles - 1; last >= 0; last -= 32) {
    const int query_tile = last - int(threadIdx.x);
    const TileKinds kinds =
        query_tile >= 0 ? step_kinds(map, slice, query_tile, word) : TileKinds{};
    const uint32_t visited = __ballot_sync(~0u, kinds.shown & own_bit);
    if (kinds.shown & own_bit) {
      unsigned rank = __popc(kinds.shown & (own_bit - 1));
      bool is_last = kinds.shown < 2 * uint64_t{own_bit};
      // Otherwise the parts of dQ come in any order, and nobody asks.
      for (int other = 0; (Config::kFusedDq || problem.deterministic) && other < map.words;
           ++other) {
        const uint32_t shown = step_kinds(map, slice, query_tile, other).shown;
        if (other < word) rank += __popc(shown);
        if (other > word) is_last &= shown == 0;
      }
      visits[count + __popc(visited & ((1u << threadIdx.x) - 1))] = {query_tile, rank, is_last,
                                                                     (kinds.full & own_bit) != 0};
    }
    count += __popc(visited);
  }
  if (threadIdx.x == 0) problem.visit_counts[blockIdx.x] = count;
}

// A template, so that a kernel which is not launched is not compiled either.
template <class Lazy = void>
void launch_planning(const Call& call, const Problem& problem) {
  if constexpr (Features::kPacked)
    launch_plan(call, problem.packing, KeyCutter{problem.sequence_of_slot});
  if constexpr (kHasTileMap) {
    const TileMap& map = problem.tile_map;
    launch_marking<false>(call, problem.mask, map);
    const unsigned lists = map.batches * map.heads * problem.key_tiles;
    launch<list_visits<Lazy>>(call, {.grid = lists, .block = 32, .overlap_previous = true},
                              problem);
  }
}

}  // namespace cookbook::attention_backward
