// Softmax over a row that arrives one tile at a time. Each tile is exponentiated against the
// largest score so far; when that grows, what was already summed shrinks to match.
#pragma once

#include <cfloat>

#include "attention/tiled/fragments.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::attention {

class OnlineSoftmax {
 public:
  // A score's weight is exp(scale × score), for a positive scale.
  __device__ explicit OnlineSoftmax(float scale) : scale_(scale), to_log2_(scale * ptx::kLog2E) {
#pragma unroll
    for (float& largest : largest_) largest = -FLT_MAX;  // finite, so -inf minus it is no NaN
  }

  // Turns a tile's scores into weights, and rescales the running `out` and `sums` to agree.
  __device__ __forceinline__ void update(Scores& scores, Output& out, RowSums& sums) {
    float tile_largest[kLaneRows] = {};
    scores.for_each([&](float score, int r, int c) {
      tile_largest[r] = c == 0 ? score : fmaxf(tile_largest[r], score);
    });

    if (!Config::kLazyRescale || any_row_outgrown(tile_largest)) {
      float shrink[kLaneRows];
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        const float largest = fmaxf(largest_[r], max_across<kQuad>(tile_largest[r]));
        shrink[r] = ptx::exp2((largest_[r] - largest) * to_log2_);
        largest_[r] = largest;
        sums.at(r, 0) *= shrink[r];
      }
      out.for_each([&](float& element, int r, int) { element *= shrink[r]; });
      if constexpr (Config::kFoldScale) subtract_if_huge(scores);
    }

    scores.for_each([&](float& score, int r, int) {
      if constexpr (Config::kFoldScale) {
        score = ptx::exp2(fmaf(score, to_log2_, huge_ ? 0.0f : -largest_[r] * to_log2_));
      } else {
        score = ptx::exp2((score - largest_[r]) * to_log2_);
      }
    });
  }

  // The logit that has a weight of 1 in the lane's row r.
  __device__ float reference(int r) const { return __fmul_rn(largest_[r], scale_); }

 private:
  // A weight may reach 2^8 before the offset moves, far below fp16's 2^16.
  static constexpr float kHeadroomLog2 = 8;
  // Up to here, rounding the offset changes a weight by less than rounding it to fp16 does.
  static constexpr float kHugeLog2 = 1024;

  __device__ __forceinline__ bool any_row_outgrown(const float (&tile_largest)[kLaneRows]) const {
    float growth = tile_largest[0] - largest_[0];
#pragma unroll
    for (int r = 1; r < kLaneRows; ++r) growth = fmaxf(growth, tile_largest[r] - largest_[r]);
    return __any_sync(kAllLanes, growth * to_log2_ > kHeadroomLog2) || huge_;
  }

  // The FMA keeps score × scale exact while the offset is rounded. For huge scores the residue
  // alone would overflow, so the warp subtracts first.
  __device__ __forceinline__ void subtract_if_huge(Scores& scores) {
    float magnitude = 0;
#pragma unroll
    for (float largest : largest_) magnitude = fmaxf(magnitude, fabsf(largest));
    huge_ = __any_sync(kAllLanes, magnitude * to_log2_ > kHugeLog2);
    if (huge_) scores.for_each([&](float& score, int r, int) { score -= largest_[r]; });
  }

  float scale_, to_log2_;
  float largest_[kLaneRows];
  bool huge_ = true;  // as -FLT_MAX is; the same in every lane
};

}  // namespace cookbook::attention
