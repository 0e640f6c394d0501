// Which weights dropout keeps. Nothing is stored: a draw is a function of the seed and the score's
// place, so the backward pass makes it again.
//
// The generator is Philox 2x32 with 7 rounds, whose 64 bits serve four scores: two queries 8 apart,
// by two keys 8 apart. One thread holds all four whether its rows are queries, as in the forward
// pass, or keys, as in the backward one. So neither wastes a draw, and no thread asks another.
#pragma once

#include <algorithm>
#include <cmath>

#include "attention/score_bits.cuh"
#include "common/launch.cuh"

namespace cookbook {

__device__ __forceinline__ uint2 philox(uint32_t left, uint32_t right, uint32_t key) {
  constexpr int kRounds = 7;
  constexpr uint32_t kMultiplier = 0xD256D193, kKeyStep = 0x9E3779B9;
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const uint64_t product = uint64_t{left} * kMultiplier;
    left = uint32_t(product >> 32) ^ (key + round * kKeyStep) ^ right;
    right = uint32_t(product);
  }
  return {left, right};
}

struct Dropout {
  const int64_t* seed;  // on the GPU, so that a replayed graph sees a new one
  uint32_t threshold;   // a draw below this drops its weight
  float rescale;        // of the weights that are kept
  float half_rescale;

  // The draws of one head of one sequence.
  struct Stream {
    uint32_t key, tweak;
  };

  static Dropout of(const Tensor& seed, double rate) {
    require(seed.dtype == DType::kInt64 && seed.numel() == 1, "dropout needs one int64 as a seed");
    const float rescale = rate < 1 ? 1 / (1 - rate) : 0;
    return {seed.as<int64_t>(), uint32_t(std::min(std::round(rate * 0x1p32), 0x1p32 - 1)), rescale,
            rescale / 2};
  }

  __device__ __forceinline__ Stream stream(uint32_t flat_head) const {
    const uint64_t bits = *seed;
    const uint2 drawn = philox(flat_head, bits >> 32, uint32_t(bits));
    return {drawn.x, drawn.y};
  }

  // Calls `use(i, is_kept)` for each score of the thread whose first lies at this row and column.
  template <bool kRowsAreQueries, int kScores, class Use>
  __device__ __forceinline__ void draw(Stream stream, int row, int column, Use use) const {
#pragma unroll
    for (int first = 0; first < kScores; first += 8) {
      // Keeps the compiler from making all draws at once, or sharing them with another call. Either
      // takes more registers than there are.
      asm volatile("" : "+r"(column));
#pragma unroll
      for (int i = first; i < first + 8; ++i) {
        // The four scores of a draw make the same call, which the compiler makes once.
        const int own_column = column + (score_column(i) & ~8);
        const bool far_row = score_row(i), far_column = score_column(i) & 8;
        const uint2 words = kRowsAreQueries ? philox(own_column, row + stream.tweak, stream.key)
                                            : philox(row, own_column + stream.tweak, stream.key);
        const uint32_t word = (kRowsAreQueries ? far_row : far_column) ? words.y : words.x;
        // Two scores share a word, each with its own half on top. The other half only breaks ties,
        // which makes the rate exact to 2^-32.
        const bool swaps_halves = kRowsAreQueries ? far_column : far_row;
        use(i, (swaps_halves ? __byte_perm(word, 0, 0x1032) : word) >= threshold);
      }
    }
  }
};

}  // namespace cookbook
