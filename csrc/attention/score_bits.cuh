// One bit for each of a thread's scores in a tile 64 columns wide: bit i belongs to its register i.
#pragma once

#include <cstdint>

namespace cookbook {

using ScoreBits = uint32_t;
constexpr int kScoresInBits = 32;
constexpr int kBitsTile = 64;
constexpr ScoreBits kAllScores = ~0u;

// Where register i lies from the thread's first row and column, as ptx/wgmma.cuh describes.
__device__ constexpr int score_row(int i) { return i / 2 % 2; }  // in steps of 8
__device__ constexpr int score_column(int i) { return i / 4 * 8 + i % 2; }

__device__ __forceinline__ bool has_score(ScoreBits bits, int i) {
  return bits & 1u << i % kScoresInBits;
}

}  // namespace cookbook
