// A warp's scores and output, spread over its registers the way mma.sync leaves them.
#pragma once

#include "attention-decode/job.cuh"

namespace cookbook::decode {

constexpr int kQuad = 4;  // neighbouring lanes that share a row
constexpr int kLaneRows = 2;

// Where the lane's row r lies among the block's, and the warp's first key in a tile.
__device__ __forceinline__ int row_in_block(int r) {
  return warp_index() % kRowWarps * kMma + r * 8 + lane_index() / kQuad;
}
__device__ __forceinline__ int warp_first_key() { return warp_index() / kRowWarps * kWarpKeys; }

// Of each block of 16 × 8, a lane holds two neighbouring columns in two rows that lie 8 apart.
// `at` numbers the lane's own rows and columns from 0.
template <int kColumns, class T = float>
struct Fragments {
  static constexpr int kLaneColumns = kColumns / kQuad;
  T blocks[kColumns / 8][4] = {};

  __device__ T& at(int r, int c) { return blocks[c / 2][2 * r + c % 2]; }
  __device__ static int column(int c) { return lane_index() % kQuad * 2 + c / 2 * 8 + c % 2; }

  // Calls visit(element, r, c). Unrolled, since registers cannot be indexed at run time.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
#pragma unroll
      for (int c = 0; c < kLaneColumns; ++c) visit(at(r, c), r, c);
    }
  }
};

using Scores = Fragments<kWarpKeys>;
using Output = Fragments<kHeadDim>;

}  // namespace cookbook::decode
