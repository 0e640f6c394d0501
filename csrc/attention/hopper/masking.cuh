// Hides the keys that a row may not see: past the end, outside the band, or by the caller's mask.
// Most tiles hide nothing, and pay one comparison.
#pragma once

#include <cmath>

#include "attention/hopper/bias.cuh"

namespace cookbook::hopper {

// The mask as one warp sees it.
class WarpMask {
 public:
  __device__ __forceinline__ WarpMask(const Arguments& arguments, const WarpRows& rows,
                                      KeyRange range, char* bias_stage = nullptr)
      : mask_(arguments.mask),
        scale_(arguments.scale),
        rows_(rows),
        range_(range),
        bias_(arguments.mask, rows, bias_stage),
        entries_(arguments.mask.of_head(rows.batch, rows.head)) {
    untouched_ = {rows.sequence.first_key(rows.first_row + kWarpRows - 1),
                  rows.sequence.end_key(rows.first_row + 1, range.clear)};
    if (scale_.is_early) untouched_.end = 0;
    if constexpr (Mask::kKind == MaskKind::kGeneral) bias_.fetch_first();
  }

  // Without a window or a tile map, the tiles before this one need no masking.
  __device__ __forceinline__ int first_touched_tile() const {
    return unsigned(untouched_.end) / Config::kKeyTile;
  }

  // With a tile map: this thread's entries of the coming tile.
  __device__ __forceinline__ void set_bits(ScoreBits bits) { bits_ = bits; }

  __device__ __forceinline__ bool touches(int first_key) const {
    if constexpr (Mask::kKind == MaskKind::kTiles) {
      return __any_sync(~0u, bits_ != kAllScores) || scale_.is_early;
    }
    return (Features::kWindow && first_key < untouched_.begin) ||
           first_key + Config::kKeyTile > untouched_.end;
  }

  // Called for each tile in turn, except those that it does not touch.
  __device__ __forceinline__ void apply(Scores& scores, int first_key) const {
    if (!touches(first_key)) [[likely]] {
      return;
    }
    if (Mask::kKind != MaskKind::kGeneral && scale_.is_early) {
#pragma unroll
      for (int i = 0; i < Config::kKeyTile / 2; ++i) scores[i] *= scale_.whole;
    }
    if constexpr (Mask::kKind == MaskKind::kTiles) {
      // The bits include the diagonal and the end of the keys.
#pragma unroll
      for (int i = 0; i < Config::kKeyTile / 2; ++i) {
        scores[i] = has_score(bits_, i) ? scores[i] : -INFINITY;
      }
      return;
    } else if constexpr (Mask::kKind == MaskKind::kKeys) {
      if (range_.clear < range_.end) hide_masked_keys(scores, first_key);
    } else if constexpr (Mask::kKind == MaskKind::kGeneral) {
      bias_.add(scores, scale_.whole, first_key);
      const int end = rows_.sequence.end_key(rows_.first_row + 1, range_.end);
      if (first_key + Config::kKeyTile <= end) return;
    }
    hide_outside_the_band(scores, first_key);
  }

 private:
  __device__ __forceinline__ void hide_outside_the_band(Scores& scores, int first_key) const {
    const int own_first_key = first_key + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      const int row = rows_.row(row_half(i));
      const int begin = rows_.sequence.first_key(row);
      const int end = rows_.sequence.end_key(row + 1, range_.end);
      const bool is_before = Features::kWindow && score_column(i) < begin - own_first_key;
      scores[i] = is_before || score_column(i) >= end - own_first_key ? -INFINITY : scores[i];
    }
  }

  __device__ __forceinline__ void hide_masked_keys(Scores& scores, int first_key) const {
    const int own_first_key = first_key + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      // Keys past the end read the last one's entry, and are hidden afterwards.
      const int key = min(own_first_key + score_column(i), mask_.keys - 1);
      scores[i] = mask_.shows(entries_, key) ? scores[i] : -INFINITY;
      if (i % 8 == 7) __syncwarp();  // keeps few addresses alive at once, so that nothing spills
    }
  }

  const Mask& mask_;
  const Scale& scale_;
  WarpRows rows_;
  KeyRange range_;
  WarpBias bias_;
  const char* entries_;
  Span untouched_;  // tiles within these keys need nothing
  ScoreBits bits_;
};

}  // namespace cookbook::hopper
