// Hides the keys that a row may not see: past the end, past the diagonal, or by the user's mask.
// Most tiles hide nothing, and pay one comparison.
#pragma once

#include <cmath>

#include "attention/hopper/softmax.cuh"
#include "attention/mask.cuh"

namespace cookbook::hopper {

// The mask as one warp sees it, for the 16 rows from `first_row`.
class WarpMask {
 public:
  __device__ __forceinline__ WarpMask(const Mask& mask, const Scale& scale, KeyRange range,
                                      int batch, int head, int first_row)
      : mask_(mask),
        scale_(scale),
        range_(range),
        entries_(mask.of_head(batch, head)),
        first_row_(first_row) {
    untouched_ = mask.end_key(first_row + 1, range.clear);
    if (scale.is_early) untouched_ = 0;
    fetch_bits(0);
  }

  // The tiles before this one need no masking.
  __device__ __forceinline__ int first_touched_tile() const {
    return unsigned(untouched_) / Config::kKeyTile;
  }

  // Called for each tile in turn, from first_touched_tile() at the latest.
  __device__ __forceinline__ void apply(Scores& scores, int first_key) {
    if (first_key + Config::kKeyTile <= untouched_) [[likely]] {
      return;
    }
    if (scale_.is_early && (Mask::kKind != MaskKind::kGeneral || mask_.is_boolean())) {
#pragma unroll
      for (float& score : scores) score *= scale_.whole;
    }
    if constexpr (Mask::kKind == MaskKind::kKeys) {
      if (range_.clear < range_.end) apply_entries<Flag, false>(scores, first_key);
    } else if constexpr (Mask::kKind == MaskKind::kGeneral) {
      apply_any_entries(scores, first_key);
      const int last_key = first_key + Config::kKeyTile - 1;
      const bool below_diagonal = !mask_.is_causal() || mask_.first_query(last_key) <= first_row_;
      if (last_key < range_.end && below_diagonal) return;
    }
    hide_past_the_end(scores, first_key);
  }

 private:
  __device__ __forceinline__ int row(int half) const { return first_row_ + lane() / 4 + 8 * half; }

  __device__ __forceinline__ void hide_past_the_end(Scores& scores, int first_key) const {
    const int own_first_key = first_key + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      const int end = mask_.end_key(row(row_half(i)) + 1, range_.end);
      if (i / 4 * 8 + i % 2 >= end - own_first_key) scores[i] = -INFINITY;
    }
  }

  // Reading entries in the scores' own layout touches eight rows with every load, and saturates the
  // L1 cache. So two lanes read each row of a boolean tile whole, a step early, and share it as
  // bits.
  __device__ __forceinline__ bool reads_bits(int first_key) const {
    constexpr bool kPossible = Mask::kKind == MaskKind::kGeneral && Config::kKeyTile == 64;
    return kPossible && mask_.loads_bits && first_key + Config::kKeyTile <= mask_.keys;
  }

  __device__ __forceinline__ void fetch_bits(int first_key) {
    if (!reads_bits(first_key)) return;
    const char* row =
        entries_ + min(first_row_ + lane() / 2, mask_.queries - 1) * mask_.query_bytes;
    const uint4* pieces = reinterpret_cast<const uint4*>(row + first_key) + lane() % 2 * 2;
    fetched_[0] = pieces[0];
    fetched_[1] = pieces[1];
  }

  // Makes each true byte a 1. Nearly always it is one already, and a vote costs less than the work.
  __device__ __forceinline__ void normalise_fetched() {
    constexpr uint32_t kOnes = 0x01010101, kLowSevens = 0x7F7F7F7F;
    uint32_t seen = 0;
#pragma unroll
    for (const uint4& piece : fetched_) seen |= piece.x | piece.y | piece.z | piece.w;
    // Unless a byte is 0, its top bit is set, or adding 127 to the other seven carries into it.
    const auto ones = [](uint32_t four) {
      return (((four & kLowSevens) + kLowSevens) | four) >> 7 & kOnes;
    };
    if (__any_sync(~0u, seen & ~kOnes)) [[unlikely]] {
#pragma unroll
      for (uint4& piece : fetched_)
        piece = {ones(piece.x), ones(piece.y), ones(piece.z), ones(piece.w)};
    }
  }

  __device__ __forceinline__ void apply_bits(Scores& scores, int first_key) {
    normalise_fetched();
    uint32_t own_bits = 0;
    const auto append_eight = [&](uint32_t low, uint32_t high) {
      constexpr uint32_t kGather = 0x01020408;  // moves bits 0 and 4 of each byte into the top byte
      constexpr uint32_t kShiftInTopByte = 0x7321;
      own_bits = __byte_perm(own_bits, (low + high * 16) * kGather, kShiftInTopByte);
    };
#pragma unroll
    for (const uint4& piece : fetched_)
      append_eight(piece.x, piece.y), append_eight(piece.z, piece.w);
    fetch_bits(first_key + Config::kKeyTile);
    if (__all_sync(~0u, own_bits == ~0u)) return;

    uint32_t bits[2][2];  // [row][32 keys]
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int owner = 2 * (lane() / 4 + i / 2 * 8) + i % 2;
      bits[i / 2][i % 2] = __shfl_sync(~0u, own_bits, owner) >> (lane() % 4 * 2);
    }
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      const int key = i / 4 * 8 + i % 2;
      if (!(bits[row_half(i)][key / 32 % 2] >> key % 32 & 1)) scores[i] = -INFINITY;
    }
  }

  __device__ __forceinline__ void apply_any_entries(Scores& scores, int first_key) {
    if (reads_bits(first_key)) {
      apply_bits(scores, first_key);
    } else if (mask_.is_boolean()) {
      apply_entries<Flag>(scores, first_key);
    } else if (mask_.dtype == DType::kFloat) {
      apply_entries<float>(scores, first_key);
    } else {
      apply_entries<Element>(scores, first_key);
    }
  }

  template <class Entry>
  __device__ __forceinline__ float masked(float score, Entry entry) const {
    if constexpr (std::is_same_v<Entry, Flag>) return entry ? score : -INFINITY;
    return fmaf(score, scale_.whole, static_cast<float>(entry));
  }

  template <class Entry, bool kTryPairs = true>
  __device__ __forceinline__ void apply_entries(Scores& scores, int first_key) const {
    struct alignas(2 * sizeof(Entry)) Pair {
      Entry low, high;
    };
    const int own_first_key = first_key + lane() % 4 * 2;
    // Rows and keys past the end read the last one's entry; their results are never used.
    const auto query = [&](int half) { return min(row(half), mask_.queries - 1); };
    if (kTryPairs && mask_.loads_pairs && first_key + Config::kKeyTile <= mask_.keys) {
#pragma unroll
      for (int i = 0; i < Config::kKeyTile / 2; i += 2) {
        const Pair* pairs =
            reinterpret_cast<const Pair*>(entries_ + query(row_half(i)) * mask_.query_bytes);
        const Pair pair = (pairs + own_first_key / 2)[i / 4 * 4];
        scores[i] = masked(scores[i], pair.low);
        scores[i + 1] = masked(scores[i + 1], pair.high);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      const int key = min(own_first_key + i / 4 * 8 + i % 2, mask_.keys - 1);
      const int half = Mask::kKind == MaskKind::kKeys ? 0 : row_half(i);
      scores[i] = masked(scores[i], mask_.entry<Entry>(entries_, query(half), key));
      if (i % 8 == 7) __syncwarp();  // keeps few addresses alive at once, so that nothing spills
    }
  }

  const Mask& mask_;
  const Scale& scale_;
  KeyRange range_;
  const char* entries_;
  int first_row_;
  uint4 fetched_[2];  // 32 boolean entries of the next tile
  int untouched_;     // tiles that end by this key need nothing
};

}  // namespace cookbook::hopper
