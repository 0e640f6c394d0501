// Recomputes P from the scores and the saved row statistics. Everything is transposed: a
// thread holds two keys (rows) and a quarter of the tile's queries (columns).
#pragma once

#include <climits>

#include "attention-backward/fragments.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::attention_backward {

// A thread's columns count from here; score_bits.cuh says where each of its scores lies.
__device__ __forceinline__ int own_column() { return threadIdx.x % 4 * 2; }

__device__ __forceinline__ int own_key(int first_key, int row) {
  return first_key + thread_in_group() / 32 * 16 + threadIdx.x % 32 / 4 + 8 * row;
}

// The term of the query that score i belongs to. Neighbouring calls share one 8-byte load.
__device__ __forceinline__ float term_of(const float (&terms)[kQueryTile], int i) {
  const float2 pair = reinterpret_cast<const float2*>(terms)[i / 4 * 4 + threadIdx.x % 4];
  return i % 2 ? pair.y : pair.x;
}

// Gives each score its query's term. Volatile, so that the loads stay where they are written.
__device__ __forceinline__ void spread(Scores& to, const float (&terms)[kQueryTile]) {
  const uint32_t first = ptx::shared_address(terms + own_column());
#pragma unroll
  for (int i = 0; i < kScoreShare; i += 4) {
    asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                 : "=f"(to[i]), "=f"(to[i + 1])
                 : "r"(first + score_column(i) * 4)
                 : "memory");
    to[i + 2] = to[i], to[i + 3] = to[i + 1];
  }
}

// A thread's scores make one or two words of bits.
constexpr int kScoreWords = kQueryTile / kBitsTile;

// Which queries see each of a thread's keys: by their positions, by key padding and the end of the
// keys, or else by a tile map, which includes all those.
class Visibility {
 public:
  __device__ Visibility(const Problem& problem, const Item& item, int first_key) {
    if constexpr (kHasTileMap) return;
    const Sequence& sequence = problem.sequence_of(item);
    width_ = sequence.high - sequence.low;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int key = own_key(first_key, row);
      bool visible = key < sequence.keys;
      if (Mask::kKind == MaskKind::kKeys && visible) {
        visible =
            problem.mask.shows(problem.mask.of_head(item.batch, problem.first_head(item)), key);
      }
      first_query_[row] = !visible ? INT_MAX : sequence.first_query(key);
    }
  }

  // At the start of each step, long before hide().
  __device__ void fetch(const Problem& problem, const Item& item, const Step& step, int first_key) {
    if constexpr (!kHasTileMap) return;
    const TileMap& map = problem.tile_map;
    const Visit visit = problem.visits[step.place];
#pragma unroll
    for (int word = 0; word < kScoreWords; ++word) {
      const int row = map.row(item.batch, step.head, visit.query_tile * kScoreWords + word);
      bits_[word] =
          visit.is_full ? kAllScores : map.bits_of(row, first_key / kBitsTile, thread_in_group());
    }
  }

  // Done to P, since a score of minus infinity would not survive a scale of zero or less.
  __device__ void hide(Scores& p, const Step& step) const {
    if constexpr (kHasTileMap) {
      if (__all_sync(~0u, (bits_[0] & bits_[kScoreWords - 1]) == kAllScores)) return;
#pragma unroll
      for (int i = 0; i < kScoreShare; ++i) {
        p[i] = has_score(bits_[i / kScoresInBits], i) ? p[i] : 0;
      }
    } else {
      const int first = step.place * kQueryTile, last = first + kQueryTile - 1;
      const bool hides_some =
          Features::kWindow ? hides(0, first) | hides(1, first) | hides(0, last) | hides(1, last)
                            : max(first_query_[0], first_query_[1]) > first;
      if (!__any_sync(~0u, hides_some)) return;
      const int own_first = first + own_column();
      const int first_column[] = {first_query_[0] - own_first, first_query_[1] - own_first};
#pragma unroll
      for (int i = 0; i < kScoreShare; ++i) {
        const int column = score_column(i), row = score_row(i);
        const bool is_hidden =
            Features::kWindow ? hides(row, own_first + column) : column < first_column[row];
        p[i] = is_hidden ? 0 : p[i];
      }
    }
  }

 private:
  // With a window. A query before the first wraps round to a huge distance.
  __device__ bool hides(int row, int query) const {
    return unsigned(query) - unsigned(first_query_[row]) > width_;
  }

  int first_query_[2];
  unsigned width_;
  ScoreBits bits_[kScoreWords];
};

// Which of a thread's weights dropout kept in the forward pass.
class Kept {
 public:
  __device__ __forceinline__ void draw(const Problem& problem, const RowTerms& terms,
                                       const Step& step, int first_key) {
    if constexpr (!Features::kDropout) return;
    const int query = problem.query_tile(step) * kQueryTile + own_column();
#pragma unroll
    for (int word = 0; word < kScoreWords; ++word) {
      bits_[word] = problem.dropout.kept<false>(terms.stream, own_key(first_key, 0),
                                                query + word * kBitsTile);
    }
  }

  // What dropout multiplied weight i by.
  __device__ __forceinline__ float factor(const Problem& problem, int i) const {
    if constexpr (!Features::kDropout) return 1;
    return has_score(bits_[i / kScoresInBits], i) ? problem.dropout.rescale : 0;
  }

 private:
  ScoreBits bits_[kScoreWords];
};

template <class T>
__device__ __forceinline__ void load_bias_as(Scores& bias, const Problem& problem, int batch,
                                             const Step& step, int first_key) {
  // Past either end any value will do, since P is zero there; so stay on the last one.
  const Mask& mask = problem.mask;
  const char* of_key[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int key = min(own_key(first_key, row), mask.keys - 1);
    of_key[row] = mask.of_head(batch, step.head) + key * mask.key_bytes;
  }
  const int first_query = step.place * kQueryTile + own_column();
#pragma unroll
  for (int i = 0; i < kScoreShare; ++i) {
    const int query = min(first_query + score_column(i), mask.queries - 1);
    bias[i] = float(mask.entry<T>(of_key[score_row(i)], query, 0));
  }
}

// What an additive mask adds to each of this thread's scores.
__device__ __forceinline__ void load_bias(Scores& bias, const Problem& problem, int batch,
                                          const Step& step, int first_key) {
  if (problem.mask.dtype == DType::kFloat)
    return load_bias_as<float>(bias, problem, batch, step, first_key);
  load_bias_as<Element>(bias, problem, batch, step, first_key);
}

// Forms z exactly as the forward pass did, so that a huge maximum cancels without error.
template <class Bias>
__device__ __forceinline__ void exponentiate_exactly(Scores& s, const RowTerms& terms, float scale,
                                                     Bias bias) {
#pragma unroll
  for (int i = 0; i < kScoreShare; ++i) {
    const float below_peak = fmaf(s[i], scale, bias(i)) - term_of(terms.peak, i);
    s[i] = ptx::exp2(fmaf(below_peak, ptx::kLog2E, -term_of(terms.offset, i)));
  }
}

// What turns a tile's scores into P, in registers.
struct Exponents {
  float offsets[kScoreShare];  // the two rows' are the same, and share their registers
  bool has_peaks;

  __device__ __forceinline__ void load(const RowTerms& terms) {
    spread(offsets, terms.offset);
    has_peaks = __any_sync(~0u, terms.has_peaks);
  }

  __device__ __forceinline__ void apply(Scores& s, const RowTerms& terms, float scale) const {
    if (has_peaks) return exponentiate_exactly(s, terms, scale, [](int) { return 0.f; });
#pragma unroll
    for (int i = 0; i < kScoreShare; ++i) {
      s[i] = ptx::exp2(fmaf(s[i], scale * ptx::kLog2E, -offsets[i]));
    }
  }
};

// From P and dP to dS, and to the P that was multiplied with V. dS lacks the scale, which is
// applied once to the finished dQ and dK. With early terms, `ds` holds dP - delta already.
//
// A cap's slope needs the capped scores, and there are no registers for both them and P. So with a
// cap, `p` still holds those, and `exponentiate` is called in between.
template <class Exponentiate>
__device__ __forceinline__ void differentiate(Scores& p, Scores& ds, const Problem& problem,
                                              const RowTerms& terms, const Kept& kept,
                                              Exponentiate exponentiate) {
  const auto centred = [&](int i) {
    return Config::kEarlyTerms
               ? ds[i]
               : fmaf(ds[i], kept.factor(problem, i), term_of(terms.minus_delta, i));
  };
  if constexpr (Features::kCap) {
#pragma unroll
    for (int i = 0; i < kScoreShare; ++i) ds[i] = centred(i) * problem.cap.slope(p[i]);
    exponentiate();
  }
#pragma unroll
  for (int i = 0; i < kScoreShare; ++i) {
    ds[i] = p[i] * (Features::kCap ? ds[i] : centred(i));
    p[i] *= kept.factor(problem, i);
  }
}

}  // namespace cookbook::attention_backward
