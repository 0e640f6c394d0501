// From a warp's scores to P, and from dP to dS. Everything is transposed: a row is a key, and a
// column is a query.
#pragma once

#include "attention-backward/portable/problem.cuh"
#include "attention-backward/portable/tile.cuh"

namespace cookbook::attention_backward {

using Strip = Sums<kKeyBlocks, kStrip>;
using Slice = Sums<kKeyBlocks, kSlice>;

// Where a lane's register i of a block lies among the warp's keys, and in its strip or slice.
__device__ __forceinline__ int key_of(int block, int i) {
  return 16 * block + 8 * score_row(i) + lane() / 4;
}
__device__ __forceinline__ int query_of(int i) { return lane() % 4 * 2 + score_column(i); }

// The term of register i's query, for columns from `first`. Neighbours share one 8-byte load.
__device__ __forceinline__ float term_of(const float (&terms)[kQueryTile], int first, int i) {
  const float2 pair = *reinterpret_cast<const float2*>(terms + first + query_of(i & ~1));
  return i % 2 ? pair.y : pair.x;
}

// Which of a warp's keys no query sees, as they are padding or lie past the end: a bit for each.
__device__ __forceinline__ uint32_t hidden_keys(const Problem& problem, const Item& item,
                                                int warp_key) {
  const int key = item.first_key + warp_key + lane() % kWarpKeys;
  bool is_hidden = key >= item.sequence.keys;
  if (!Config::kHasBias && problem.mask.data && !is_hidden) {
    is_hidden = !problem.mask.shows(problem.mask.of_head(item.batch, problem.head(item, {})), key);
  }
  return __ballot_sync(kAllLanes, is_hidden);
}

// Serves one strip, which starts at `column` of the step's tile.
class Softmax {
 public:
  __device__ Softmax(const Problem& problem, const Item& item, const RowTerms& terms, Step step,
                     int warp_key, int column)
      : problem_(problem),
        item_(item),
        terms_(terms),
        step_(step),
        warp_key_(warp_key),
        column_(column) {}

  // Applies all that comes before the exponential. Most strips need none of it.
  __device__ __forceinline__ void adjust(Strip& scores, uint32_t hidden) {
    if (Config::kCapOrDropout && problem_.has_cap) problem_.cap.apply(scores.values[0]);
    if constexpr (Config::kCapOrDropout) capped_ = scores;

    const int low = item_.sequence.low, high = item_.sequence.high;
    const int corner = first_key() - first_query();
    const bool is_whole =
        hidden == 0 && corner - kStrip + 1 >= low && corner + kWarpKeys - 1 <= high;
    to_log2_ = problem_.scale * ptx::kLog2E;
    if (!Config::kHasBias && __all_sync(kAllLanes, is_whole && !terms_.has_peaks)) return;

    // The logit is rounded as in the forward pass, so that a huge maximum cancels without error.
    to_log2_ = ptx::kLog2E;
    if constexpr (!Config::kHasBias) {
      scores.for_each([&](float& score, int, int) { score = __fmul_rn(score, problem_.scale); });
    } else if (problem_.mask.is_boolean()) {
      scale_and_bias<Flag>(scores);
    } else if (problem_.mask.dtype == DType::kFloat) {
      scale_and_bias<float>(scores);
    } else {
      scale_and_bias<Element>(scores);
    }
    scores.for_each([&](float& score, int block, int i) {
      // A key before the band wraps round to a huge distance.
      const unsigned distance = unsigned(corner) - low + key_of(block, i) - query_of(i);
      const bool is_seen = distance <= unsigned(high) - low && !(hidden >> key_of(block, i) & 1);
      score -= term_of(terms_.peak, column_, i);
      if (!is_seen) score = -INFINITY;
    });
  }

  // For the slice from `first` of the strip. `ds` holds dP, and becomes dS without the scale; `p`
  // becomes the weights that V was multiplied with.
  __device__ __forceinline__ void differentiate(const Strip& scores, int first, Slice& p,
                                                Slice& ds) const {
    const int column = column_ + first;
    p.for_each([&](float& weight, int block, int i) {
      const float score = scores.values[block][first / 2 + i];
      weight = ptx::exp2(fmaf(score, to_log2_, -term_of(terms_.offset, column, i)));
    });
    if (Config::kCapOrDropout && problem_.has_dropout) {
      problem_.dropout.draw<false, Slice::kInBlock>(
          terms_.stream, first_key() + key_of(0, 0), first_query() + first + query_of(0),
          [&](int i, bool is_kept) {
            float &weight = p.values[0][i], &gradient = ds.values[0][i];
            const float shared_part = weight * term_of(terms_.minus_delta, column, i);
            weight = is_kept ? weight * problem_.dropout.rescale : 0;
            gradient = fmaf(weight, gradient, shared_part);
          });
    } else {
      ds.for_each([&](float& gradient, int block, int i) {
        gradient = p.values[block][i] * (gradient + term_of(terms_.minus_delta, column, i));
      });
    }
    if (Config::kCapOrDropout && problem_.has_cap) {
      ds.for_each([&](float& gradient, int block, int i) {
        gradient *= problem_.cap.slope(capped_.values[block][first / 2 + i]);
      });
    }
  }

 private:
  static_assert(!Config::kCapOrDropout || kKeyBlocks == 1);

  __device__ int first_key() const { return item_.first_key + warp_key_; }
  __device__ int first_query() const { return step_.tile * kQueryTile + column_; }

  template <class Entry>
  __device__ __forceinline__ void scale_and_bias(Strip& scores) const {
    const Mask& mask = problem_.mask;
    const char* entries = mask.of_head(item_.batch, problem_.head(item_, step_));
    scores.for_each([&](float& score, int block, int i) {
      // Past either end any value will do, since P is zero there; so stay on the last one.
      const Entry entry =
          mask.entry<Entry>(entries, min(first_query() + query_of(i), mask.queries - 1),
                            min(first_key() + key_of(block, i), mask.keys - 1));
      if constexpr (std::is_same_v<Entry, Flag>) {
        score = entry ? __fmul_rn(score, problem_.scale) : -INFINITY;
      } else {
        score = fmaf(score, problem_.scale, static_cast<float>(entry));
      }
    });
  }

  const Problem& problem_;
  const Item& item_;
  const RowTerms& terms_;
  Step step_;
  int warp_key_, column_;
  float to_log2_;
  Strip capped_;  // the cap's slope needs them
};

}  // namespace cookbook::attention_backward
