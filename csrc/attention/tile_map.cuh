// A boolean mask, read once for all the heads that share it, and kept as what the kernels ask of
// it: which tiles of 64 x 64 show nothing, and can be skipped; which show everything, and need no
// masking; and for the others, each thread's own 32 entries as one word.
#pragma once

#include <climits>

#include "attention/mask.cuh"
#include "attention/score_bits.cuh"
#include "attention/workspace.cuh"
#include "common/ptx/roles.cuh"

namespace cookbook {

// Of 32 neighbouring tiles of keys, one bit each.
struct alignas(8) TileKinds {
  uint32_t shown;  // it shows some score
  uint32_t full;   // it shows every one
};

struct TileMap {
  static constexpr int kTilesInWord = 32;

  TileKinds* kinds;  // [slice][query tile][word]
  ScoreBits* bits;   // [slice][query tile][key tile][thread of a warpgroup]
  // A slice is one matrix of the mask. These are 1 along an axis that it is broadcast on.
  int batches, heads;
  // Both even, since the backward pass takes its tiles two by two.
  int query_tiles, key_tiles;
  int words;

  static TileMap of(const Mask& mask, const Tensor& q, Workspace& workspace) {
    TileMap map{.batches = mask.batch_bytes ? int(q.size[0]) : 1,
                .heads = mask.head_bytes ? int(q.size[1]) : 1,
                .query_tiles = 2 * ceil_div(mask.queries, 2 * kBitsTile),
                .key_tiles = 2 * ceil_div(mask.keys, 2 * kBitsTile)};
    map.words = ceil_div(map.key_tiles, kTilesInWord);
    const int64_t rows = int64_t{map.batches} * map.heads * map.query_tiles;
    require(rows * map.key_tiles < INT_MAX, "the mask has too many tiles to count");
    map.kinds = workspace.take<TileKinds>(rows * map.words);
    map.bits = workspace.take<ScoreBits>(rows * map.key_tiles * ptx::kWarpgroupThreads);
    return map;
  }

  __device__ __forceinline__ int slice(int batch, int head) const {
    return (batches > 1 ? batch * heads : 0) + (heads > 1 ? head : 0);
  }

  // A row of tiles, counted over all slices.
  __device__ __forceinline__ int row(int batch, int head, int query_tile) const {
    return slice(batch, head) * query_tiles + query_tile;
  }

  __device__ __forceinline__ TileKinds& kinds_of(int row, int word) const {
    return kinds[row * words + word];
  }

  __device__ __forceinline__ ScoreBits& bits_of(int row, int key_tile, int thread) const {
    return bits[int64_t{row * key_tiles + key_tile} * ptx::kWarpgroupThreads + thread];
  }
};

namespace marking {

constexpr int kWarps = 16;
constexpr int kPiece = 16;  // entries that a lane reads at once
constexpr int kPieces = kBitsTile / kPiece;
constexpr int kRowsInPass = 32 / kPieces;
constexpr int kPasses = kBitsTile / kRowsInPass;

// One bit for each of four bytes. Unless a byte is 0, its top bit is set, or adding 127 to the
// other seven carries into it; the product then gathers those bits.
__device__ __forceinline__ uint32_t four_bits(uint32_t bytes) {
  const uint32_t tops = (((bytes & 0x7F7F7F7F) + 0x7F7F7F7F) | bytes) & 0x80808080;
  return tops * 0x00204081 >> 28;
}

// A lane's piece of every eighth row, as bits. Rows past the end repeat the last, so that they do
// not make a tile mixed.
__device__ __forceinline__ void read_pieces(uint32_t (&pieces)[kPasses], const Mask& mask,
                                            const char* entries, int first_query, int key) {
  const auto query = [&](int pass) {
    return min(first_query + pass * kRowsInPass, mask.queries - 1);
  };
  if (mask.loads_sixteen_bytes && key + kPiece <= mask.keys) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const uint4 bytes = mask.entry<uint4>(entries, query(pass), key);
      pieces[pass] = four_bits(bytes.x) | four_bits(bytes.y) << 4 | four_bits(bytes.z) << 8 |
                     four_bits(bytes.w) << 12;
    }
  } else {
#pragma unroll 2
    for (int i = 0; i < min(kPiece, mask.keys - key); ++i) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        pieces[pass] |= uint32_t{mask.entry<Flag>(entries, query(pass), key + i) != 0} << i;
      }
    }
  }
  if (!mask.causal) return;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    pieces[pass] &= (1u << min(max(query(pass) + 1 - key, 0), kPiece)) - 1;
  }
}

// From a tile of bits, with a row for each query, to one thread's word.
template <bool kRowsAreQueries>
__device__ __forceinline__ ScoreBits gather(const uint16_t (&tile)[kBitsTile][kPieces],
                                            int thread) {
  const int row = thread / 32 * 16 + thread % 32 / 4, column = thread % 4 * 2;
  ScoreBits bits = 0;
#pragma unroll
  for (int i = 0; i < kScoresInBits; ++i) {
    const int shown = kRowsAreQueries ? tile[row + 8 * score_row(i)][score_column(i) / kPiece] >>
                                            column >> score_column(i) % kPiece
                                      : tile[column + score_column(i)][row / kPiece] >>
                                            row % kPiece >> 8 * score_row(i);
    bits |= ScoreBits(shown & 1) << i;
  }
  return bits;
}

// A block takes one word of tiles, and a warp one tile at a time.
template <bool kRowsAreQueries>
__global__ void __launch_bounds__(kWarps * 32)
    mark_tiles(const __grid_constant__ Mask mask, const __grid_constant__ TileMap map) {
  __shared__ uint16_t tiles[kWarps][kBitsTile][kPieces];
  __shared__ TileKinds kinds;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int row = blockIdx.x / map.words, word = blockIdx.x % map.words;
  const int slice = row / map.query_tiles, first_query = row % map.query_tiles * kBitsTile;
  const char* entries = mask.of_head(slice / map.heads, slice % map.heads);
  if (threadIdx.x == 0) kinds = {};
  __syncthreads();
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_launch();

  for (int place = warp; place < TileMap::kTilesInWord; place += kWarps) {
    const int key_tile = word * TileMap::kTilesInWord + place;
    if (key_tile >= map.key_tiles) break;
    uint32_t pieces[kPasses] = {}, some = 0, all = (1 << kPiece) - 1;
    if (first_query < mask.queries) {
      read_pieces(pieces, mask, entries, first_query + lane / kPieces,
                  key_tile * kBitsTile + lane % kPieces * kPiece);
    }
    __syncwarp();
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      some |= pieces[pass], all &= pieces[pass];
      tiles[warp][pass * kRowsInPass + lane / kPieces][lane % kPieces] = pieces[pass];
    }
    __syncwarp();
    const bool shown = __any_sync(~0u, some), full = __all_sync(~0u, all == (1 << kPiece) - 1);
    if (lane == 0 && shown) atomicOr(&kinds.shown, 1u << place);
    if (lane == 0 && full) atomicOr(&kinds.full, 1u << place);
    // A step that several warpgroups share is skipped, or left unmasked, only if all their tiles
    // allow it. So empty and full tiles have their words too.
#pragma unroll 1
    for (int thread = lane; thread < ptx::kWarpgroupThreads; thread += 32) {
      map.bits_of(row, key_tile, thread) = full    ? kAllScores
                                           : shown ? gather<kRowsAreQueries>(tiles[warp], thread)
                                                   : 0;
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) map.kinds_of(row, word) = kinds;
}

}  // namespace marking

template <bool kRowsAreQueries>
void launch_marking(const Call& call, const Mask& mask, const TileMap& map) {
  const unsigned blocks = map.batches * map.heads * map.query_tiles * map.words;
  launch<marking::mark_tiles<kRowsAreQueries>>(
      call, {.grid = blocks, .block = marking::kWarps * 32, .overlap_previous = true}, mask, map);
}

}  // namespace cookbook
