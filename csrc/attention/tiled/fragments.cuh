// A warp's rows of scores or output, spread over its registers the way mma.sync leaves them.
#pragma once

#include "attention/tiled/config.cuh"

namespace cookbook::attention {

constexpr int kQuad = 4;  // neighbouring lanes that share a row

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }

// The matrix is cut into blocks of 16 × 8. Of each, a lane holds two neighbouring columns in two
// rows that lie 8 apart. `at` numbers the lane's own rows and columns from 0.
template <int kColumns>
struct Fragments {
  static constexpr int kLaneRows = 2 * Config::kRowBlocks;
  static constexpr int kLaneColumns = kColumns / kQuad;

  float blocks[Config::kRowBlocks][kColumns / 8][4] = {};

  __device__ float& at(int r, int c) { return blocks[r / 2][c / 2][r % 2 * 2 + c % 2]; }
  __device__ auto& all() { return reinterpret_cast<float (&)[kLaneRows * kLaneColumns]>(blocks); }

  // Where the lane's rows and columns lie among the warp's.
  __device__ static int row(int r) { return r * 8 + lane_index() / kQuad; }
  __device__ static int column(int c) { return lane_index() % kQuad * 2 + offset(c); }
  // How far a column lies from the lane's first; the same in every lane.
  __device__ static constexpr int offset(int c) { return c / 2 * 8 + c % 2; }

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

using Scores = Fragments<Config::kKeys>;
using Output = Fragments<Config::kHeadDim>;
using RowSums = Fragments<8>;  // one block wide, as a product needs; only column 0 is read

constexpr int kLaneRows = Scores::kLaneRows;

}  // namespace cookbook::attention
