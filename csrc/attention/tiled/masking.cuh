// Hides the scores that must not count: past the last key, outside the band, or masked.
#pragma once

#include "attention/tiled/fragments.cuh"
#include "attention/tiled/job.cuh"

namespace cookbook::attention {

// Serves one warp, whose rows start at `first_query`.
class Masking {
 public:
  __device__ Masking(const Arguments& a, const Job& job, int first_query)
      : a_(a),
        sequence_(job.sequence),
        batch_(job.batch),
        head_(job.head),
        first_query_(first_query) {}

  // Softmax applies the scale for free, but only a positive one, and only if no bias follows it.
  __device__ bool scales_early() const {
    constexpr float kSmallestScale = 1e-20f;
    return Mask::kKind == MaskKind::kGeneral || a_.scale < kSmallestScale;
  }
  __device__ float remaining_scale() const { return scales_early() ? 1.0f : a_.scale; }

  // Moves to the tile at `first_key`. False where the warp has nothing to attend to in it.
  __device__ __forceinline__ bool enter(int first_key) {
    first_key_ = first_key;
    if (first_query_ >= sequence_.queries) return false;
    if constexpr (Config::kBanded) {
      if (first_key >= end_key(first_query_ + Config::kWarpRows - 1)) return false;
      if (first_key + Config::kKeys <= sequence_.first_key(first_query_)) return false;
    }
    // The diagonal is spelt out here and below. Through Mask's helpers the first rungs need more
    // than 128 registers, and lose their fourth block on each SM.
    if (!Config::kBanded && a_.mask.is_causal() && first_key >= first_query_ + Config::kWarpRows)
      return false;
    if constexpr (Mask::kKind == MaskKind::kKeys) return read_key_mask();
    return true;
  }

  __device__ __forceinline__ void apply(Scores& scores) const {
    if (Config::kMaskEdgesOnly && is_interior()) return;

    if constexpr (Mask::kKind == MaskKind::kGeneral) {
      switch (a_.mask.dtype) {
        case DType::kBool:
          scale_and_bias<Flag>(scores);
          break;
        case DType::kFloat:
          scale_and_bias<float>(scores);
          break;
        default:
          scale_and_bias<Element>(scores);
      }
    } else if (scales_early()) {
      scores.for_each([&](float& score, int, int) { score *= a_.scale; });
    }

    scores.for_each([&](float& score, int r, int c) {
      const int query = first_query_ + Scores::row(r);
      const int end = Config::kBanded       ? end_key(query)
                      : a_.mask.is_causal() ? min(a_.keys, query + 1)
                                            : a_.keys;
      // Counted from the lane's first column, so that the left side is a constant.
      const int offset = Scores::offset(c);
      bool visible = offset < end - first_key_ - Scores::column(0);
      if constexpr (Config::kBanded) {
        visible &= offset >= sequence_.first_key(query) - first_key_ - Scores::column(0);
      }
      if constexpr (Mask::kKind == MaskKind::kKeys) {
        visible &= kept_[offset / kWarp] >> Scores::column(0) >> offset % kWarp & 1;
      }
      if (!visible) score = -INFINITY;
    });
  }

 private:
  __device__ int end_key(int query) const { return sequence_.end_key(query + 1, sequence_.keys); }

  __device__ __forceinline__ bool is_interior() const {
    const int end = first_key_ + Config::kKeys;
    bool interior = !scales_early();
    if constexpr (Config::kBanded) {
      interior &= end <= end_key(first_query_) &&
                  first_key_ >= sequence_.first_key(first_query_ + Config::kWarpRows - 1);
    } else {
      interior = interior && end <= a_.mask.end_key(first_query_ + 1, a_.keys);
    }
    if constexpr (Mask::kKind == MaskKind::kKeys) {
#pragma unroll
      for (uint32_t word : kept_) interior &= word == kAllLanes;
    }
    return interior;
  }

  // Each lane reads one key in 32, and a vote gathers them into bits.
  __device__ __forceinline__ bool read_key_mask() {
    const char* entries = a_.mask.of_head(batch_, head_);
    uint32_t any = 0;
#pragma unroll
    for (int word = 0; word < Config::kKeys / kWarp; ++word) {
      const int key = first_key_ + word * kWarp + lane_index();
      kept_[word] = __ballot_sync(kAllLanes, key < a_.keys && a_.mask.shows(entries, key));
      any |= kept_[word];
    }
    return any != 0;
  }

  template <class T>
  __device__ __forceinline__ void scale_and_bias(Scores& scores) const {
    scores.for_each([&](float& score, int r, int c) {
      // Clamped into the mask; whatever lies outside is hidden or never stored.
      const int query = min(first_query_ + Scores::row(r), a_.queries - 1);
      const int key = min(first_key_ + Scores::column(c), a_.keys - 1);
      const T entry = a_.mask.entry<T>(a_.mask.of_head(batch_, head_), query, key);
      if constexpr (std::is_same_v<T, Flag>) {
        score = entry ? score * a_.scale : -INFINITY;
      } else {
        score = fmaf(score, a_.scale, static_cast<float>(entry));
      }
    });
  }

  const Arguments& a_;
  const Sequence& sequence_;
  int batch_, head_, first_query_, first_key_;
  uint32_t kept_[Config::kKeys / kWarp];  // one bit for each key of the tile
};

}  // namespace cookbook::attention
