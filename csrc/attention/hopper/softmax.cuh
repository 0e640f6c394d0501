// The online softmax of a thread's two rows.
//
// Weights are exp(logit - reference). Any reference gives the same output once the row is divided
// by its sum, so it need not be the maximum: it only has to keep the weights within fp16's range.
// It never exceeds every logit that the row has met, so the largest weight is at least 1.
#pragma once

#include <cfloat>
#include <climits>
#include <cmath>

#include "attention/cap.cuh"
#include "attention/hopper/config.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::hopper {

// From a score to a logit.
struct Scale {
  // An additive mask applies to logits, and the softmax wants a positive factor. In either case
  // the masking multiplies the scores by the whole scale, and leaves the softmax a factor of 1.
  bool is_early;
  float whole;
  float factor;
  float factor_log2e;
  float inverse;

  static Scale of(float scale, bool has_additive_mask) {
    const bool is_early = has_additive_mask || scale < FLT_MIN;
    const float factor = is_early ? 1 : scale;
    return {is_early, scale, factor, factor * ptx::kLog2E, 1 / factor};
  }
};

// What the output gathered so far must be multiplied by after the reference has moved.
struct Correction {
  bool needed = false;  // the same in the whole warp
  float factor[2];

  __device__ __forceinline__ void apply(Output& output) const {
    if (!needed) return;
#pragma unroll
    for (int i = 0; i < sizeof(Output) / sizeof(float); ++i) output[i] *= factor[row_half(i)];
  }
};

__device__ __forceinline__ void round_to_weights(const Scores& scores, Weights& weights) {
#pragma unroll
  for (int i = 0; i < Config::kKeyTile / 2; i += 2) {
    weights[i / 8][i / 2 % 4] = pack<Element>(scores[i], scores[i + 1]);
  }
}

class Softmax {
 public:
  __device__ __forceinline__ explicit Softmax(const Scale& scale) : scale_(scale) {}

  // Turns one tile's scores into weights. No product may be writing to `output`.
  template <bool kFirstTile>
  __device__ __forceinline__ void weigh(Scores& scores, Weights& weights, Output& output) {
    exponentiate<kFirstTile>(scores, kFirstTile ? nullptr : &output);
    round_to_weights(scores, weights);
  }

  // The same in place. Without `output`, the caller applies the correction when it can.
  template <bool kFirstTile>
  __device__ __forceinline__ Correction exponentiate(Scores& scores, Output* output = nullptr) {
    Correction correction;
    constexpr bool kLazy = !kFirstTile && Config::kRescale != Rescale::kAlways;
    float largest[2];
    if (!kLazy || outgrown(scores, largest)) {
      if (!kLazy || !__all_sync(~0u, has_positive_limit(0) && has_positive_limit(1))) {
        largest[0] = largest_score<kScores>(scores, 0);
        largest[1] = largest_score<kScores>(scores, 1);
      }
      correction = raise_reference(scores, largest);
      if (output) correction.apply(*output);
    }
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      scores[i] = weight(scores[i], row_half(i));
      if constexpr (!Config::kTensorSums) sum_[row_half(i)] += scores[i];
    }
    return correction;
  }

  // The same with no search for a maximum, from scores that are not yet capped. It fails, and
  // leaves the scores for weigh(), if a weight comes out too large. After the first tile it needs
  // is_tame().
  template <bool kFirstTile>
  __device__ __forceinline__ bool try_weights(const Scores& scores, Weights& weights,
                                              const Cap& cap) {
    if (kFirstTile && !guess_reference(scores, cap)) return false;
    constexpr int kEvery = Config::kPolynomialEvery;
    float tile_sum[2];
    Cap::Trial trial{cap};
#pragma unroll
    for (int i = 0; i < kScores; i += 2) {
      const int half = row_half(i);
      const bool spare = kEvery > 0 && i % max(kEvery, 1) == 0;
      float low = spare ? polynomial_weight(scores[i], half) : weight(scores[i], half);
      float high = weight(scores[i + 1], half);
      if constexpr (Features::kCap) trial.weigh(scores[i], scores[i + 1], offset_[half], low, high);
      weights[i / 8][i / 2 % 4] = pack<Element>(low, high);
      tile_sum[half] = i < 4 ? low + high : tile_sum[half] + low + high;
    }
    if constexpr (Config::kTensorSums)
      return __all_sync(~0u, all_in_range(weights) && trial.held());
    if (!__all_sync(~0u, tile_sum[0] + tile_sum[1] < kMaxWeight && trial.held())) return false;
    sum_[0] += tile_sum[0];
    sum_[1] += tile_sum[1];
    return true;
  }

  // Whether every row of the warp has a reference, and a tame one.
  __device__ __forceinline__ bool is_tame() const {
    return __all_sync(~0u, fmaxf(fabsf(reference_[0]), fabsf(reference_[1])) <= kTameReference);
  }

  __device__ __forceinline__ float reference(int half) const {
    return reference_[half] == -INFINITY ? 0 : reference_[half];
  }

  __device__ __forceinline__ float row_sum(const Output& output, int half) const {
    if constexpr (Config::kTensorSums) return output[Config::kValueDim / 2 + 2 * half];
    const float pair = sum_[half] + __shfl_xor_sync(~0u, sum_[half], 1);
    return pair + __shfl_xor_sync(~0u, pair, 2);
  }

 private:
  friend class LongSums;

  static constexpr int kScores = Config::kKeyTile / 2;
  static constexpr float kMaxWeight = 32768;  // fp16 ends at 65504
  static constexpr float kHeadroom = 10.39f;  // ln(kMaxWeight)
  // Past this, the rounding of reference * log2(e) would show in the weights.
  static constexpr float kTameReference = 256;

  // One FMA and one exponential: all that a score costs in the common case.
  __device__ __forceinline__ float weight(float score, int half) const {
    return ptx::exp2(fmaf(score, scale_.factor_log2e, offset_[half]));
  }

  // The same without the exponential unit: 2^x = 2^round(x) 2^(x - round(x)), the first factor by
  // adding to the exponent's bits and the second by a cubic, good to 1e-4.
  __device__ __forceinline__ float polynomial_weight(float score, int half) const {
    constexpr float kLimit = 120, kRange = 2 * kLimit;
    constexpr float kRounder = 0x1.8p23f - kLimit;  // leaves round(x) in the low bits of a sum
    const float clamped = __saturatef(
        fmaf(score, scale_.factor_log2e * (1 / kRange), fmaf(offset_[half], 1 / kRange, 0.5f)));
    const float whole = fmaf(clamped, kRange, kRounder);
    const float x = fmaf(clamped, kRange, kRounder - whole);
    const float power =
        fmaf(fmaf(fmaf(0.05517166f, x, 0.24261113f), x, 0.69326097f), x, 0.99992806f);
    return __int_as_float(__float_as_int(power) + (__float_as_int(whole) << 23));
  }

  // The largest of a row's scores in this thread's first kCount registers.
  template <int kCount>
  __device__ __forceinline__ static float largest_score(const Scores& scores, int half) {
    float largest = fmaxf(scores[2 * half], scores[2 * half + 1]);
#pragma unroll
    for (int i = 4 + 2 * half; i < kCount; i += 4) {
      largest = fmaxf(largest, fmaxf(scores[i], scores[i + 1]));
    }
    return largest;
  }

  // The logit of the best score among the four threads that share a row, unless that is a sink: a
  // key far above the best of the half of the keys that the other two threads hold. Weights below
  // 2^-25 round to zero, and thousands of those add up. So a sink gets a lower reference, and a
  // weight of 2^10 in place of 1. That is exact in fp16 too, where the logit is tame.
  __device__ __forceinline__ float reference_for(float score) const {
    constexpr float kSinkGap = 12;
    constexpr float kLift = 6.9314718f;  // ln(2^10)
    const float own = fmaxf(score, __shfl_xor_sync(~0u, score, 1));
    const float other = __shfl_xor_sync(~0u, own, 2);
    const float best = __fmul_rn(fmaxf(own, other), scale_.factor);
    const float gap = best - fminf(own, other) * scale_.factor;
    const bool is_sink = Config::kLiftSinks && gap > kSinkGap;
    return is_sink && fabsf(best) <= kTameReference ? best - kLift : best;
  }

  // What a sum that was made against an earlier reference must be multiplied by.
  __device__ __forceinline__ float shrinkage_since(float earlier, int half) const {
    return ptx::exp2((earlier - reference(half)) * ptx::kLog2E);
  }

  __device__ __forceinline__ bool adopt_reference() {
    offset_[0] = -reference_[0] * ptx::kLog2E;
    offset_[1] = -reference_[1] * ptx::kLog2E;
    return is_tame();
  }

  // The best of the first 16 keys is nearly always within the headroom of the best of all.
  __device__ __forceinline__ bool guess_reference(const Scores& scores, const Cap& cap) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float best = largest_score<8>(scores, half);
      reference_[half] = reference_for(Features::kCap ? cap.capped(best) : best);
    }
    return adopt_reference();
  }

  __device__ __forceinline__ Correction raise_reference(Scores& scores, const float (&largest)[2]) {
    Correction correction{true};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float previous = reference_[half];
      reference_[half] = fmaxf(previous, reference_for(largest[half]));
      correction.factor[half] = shrinkage_since(previous, half);
      sum_[half] *= correction.factor[half];
    }
    if (!adopt_reference()) [[unlikely]] {
      // Subtract first, so that equal logits cancel exactly however large they are.
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        const float logit = __fmul_rn(scores[i], scale_.factor);
        scores[i] = (logit - reference(row_half(i))) * scale_.inverse;
      }
      offset_[0] = offset_[1] = 0;
    }
    return correction;
  }

  __device__ __forceinline__ bool has_positive_limit(int half) const {
    return reference_[half] > -kHeadroom && reference_[half] <= kTameReference;
  }

  // Whether any row of the warp needs a new reference. Positive floats compare as their bits do,
  // and Hopper takes the maximum of three integers in one instruction. So `largest` is some score
  // of the row, and the largest wherever one is positive: enough against a positive limit.
  __device__ __forceinline__ bool outgrown(const Scores& scores, float (&largest)[2]) const {
    bool outgrown = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int bits = INT_MIN;
#pragma unroll
      for (int i = 2 * half; i < kScores; i += 4) {
        bits = __vimax3_s32(bits, __float_as_int(scores[i]), __float_as_int(scores[i + 1]));
      }
      largest[half] = __int_as_float(bits);
      const float growth = fmaf(largest[half], scale_.factor, -reference_[half]);
      outgrown |= !has_positive_limit(half) || growth >= kHeadroom;
    }
    return __any_sync(~0u, outgrown);
  }

  // Weights are not negative, so they too compare as their bits do: four to an instruction.
  __device__ __forceinline__ static bool all_in_range(const Weights& weights) {
    constexpr uint32_t kMaxWeightBits = kIsFp16<Element> ? 0x78007800 : 0x47004700;
    uint32_t largest = kMaxWeightBits;
#pragma unroll
    for (const auto& step : weights) {
      largest = __vimax3_u16x2(largest, step[0], step[1]);
      largest = __vimax3_u16x2(largest, step[2], step[3]);
    }
    return largest == kMaxWeightBits;
  }

  const Scale& scale_;
  float reference_[2] = {-INFINITY, -INFINITY};
  float offset_[2];    // -reference * log2(e)
  float sum_[2] = {};  // of this thread's columns only
};

}  // namespace cookbook::hopper
