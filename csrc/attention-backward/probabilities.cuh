// Recomputes P from the scores and the saved row statistics. Everything is transposed: a
// thread holds two keys (rows) and a quarter of the tile's queries (columns).
#pragma once

#include <climits>

#include "attention-backward/fragments.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::attention_backward {

// The row (0 or 1) and the column of a thread's score i; the column counts from own_column().
__device__ constexpr int score_row(int i) { return i / 2 % 2; }
__device__ constexpr int score_column(int i) { return i / 4 * 8 + i % 2; }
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

// The first query that sees each of a thread's keys. This covers the causal mask, key padding and
// the end of the keys alike.
struct Visibility {
  int first_query[2];

  __device__ Visibility(const Problem& problem, int batch, int head, int first_key) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int key = own_key(first_key, row);
      bool visible = key < problem.keys;
      if (Mask::kKind == MaskKind::kKeys && visible) {
        visible = problem.mask.shows(problem.mask.of_head(batch, head), key);
      }
      first_query[row] = !visible ? INT_MAX : problem.mask.first_query(key);
    }
  }

  // Done to P, since a score of minus infinity would not survive a scale of zero or less.
  __device__ void hide(Scores& p, int tile_query) const {
    if (!__any_sync(~0u, max(first_query[0], first_query[1]) > tile_query)) return;
    const int query = tile_query + own_column();
    const int first_column[] = {first_query[0] - query, first_query[1] - query};
#pragma unroll
    for (int i = 0; i < kScoreShare; ++i) {
      if (score_column(i) < first_column[score_row(i)]) p[i] = 0;
    }
  }
};

template <class T>
__device__ __forceinline__ void load_bias_as(Scores& bias, const Problem& problem, int batch,
                                             const Step& step, int first_key) {
  // Past either end any value will do, since P is zero there; so stay on the last one.
  const Mask& mask = problem.mask;
  const char* of_key[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int key = min(own_key(first_key, row), problem.keys - 1);
    of_key[row] = mask.of_head(batch, step.head) + key * mask.key_bytes;
  }
  const int first_query = step.query_tile * kQueryTile + own_column();
#pragma unroll
  for (int i = 0; i < kScoreShare; ++i) {
    const int query = min(first_query + score_column(i), problem.queries - 1);
    const T value = mask.entry<T>(of_key[score_row(i)], query, 0);
    if constexpr (std::is_same_v<T, Flag>) {
      bias[i] = value ? 0 : -INFINITY;
    } else {
      bias[i] = float(value);
    }
  }
}

// What a general mask adds to each of this thread's scores.
__device__ __forceinline__ void load_bias(Scores& bias, const Problem& problem, int batch,
                                          const Step& step, int first_key) {
  switch (problem.mask.dtype) {
    case DType::kBool:
      return load_bias_as<Flag>(bias, problem, batch, step, first_key);
    case DType::kFloat:
      return load_bias_as<float>(bias, problem, batch, step, first_key);
    default:
      return load_bias_as<Element>(bias, problem, batch, step, first_key);
  }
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

}  // namespace cookbook::attention_backward
