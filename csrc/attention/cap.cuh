// A soft cap on logits: cap x tanh(logit / cap). It is applied to the scores, before their scale,
// so that the softmax after it is the same as without one.
//
// The hardware's own tanh has a relative error of 2^-11, which a logit of 20 would turn into 1% of
// its weight. Both forms here are good to 1e-5.
#pragma once

#include <cmath>

#include "attention/features.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook {

struct Cap {
  // With x = logit / cap, the polynomial tanh(x) = x (1 + c1 x^2 + c2 x^4 + c3 x^6) holds up to
  // here.
  static constexpr double kPolynomialLimit = 0.7;
  static constexpr double kCoefficients[] = {-0.333017226, 0.129198004, -0.037967184};

  // All in the units of a score.
  float coefficients[3];
  float squared_limit;
  float height;           // the cap
  float inverse_squared;  // of the height
  float doubled_log2e;    // gives e^(2 x) through exp2

  static Cap of(double cap, double scale) {
    const double to_x = std::abs(scale) / cap, squared = to_x * to_x;
    return {{float(kCoefficients[0] * squared), float(kCoefficients[1] * std::pow(squared, 2)),
             float(kCoefficients[2] * std::pow(squared, 3))},
            float(kPolynomialLimit * kPolynomialLimit / squared),
            float(to_x > 0 ? 1 / to_x : 0),
            float(squared),
            float(2 * ptx::kLog2E * to_x)};
  }

  // Called by a whole warp. A score's result does not depend on its neighbours, so the backward
  // pass, whose warps hold other sets of scores, finds the same bits.
  template <int kCount>
  __device__ __forceinline__ void apply(float (&scores)[kCount]) const {
    if (Features::kPolynomialCap && all_small(scores)) [[likely]] {
#pragma unroll
      for (int i = 0; i < kCount; ++i) scores[i] = by_polynomial(scores[i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float score = scores[i];
      const bool is_small = Features::kPolynomialCap && score * score <= squared_limit;
      scores[i] = is_small ? by_polynomial(score) : by_exponential(score);
    }
  }

  // The derivative, 1 - tanh^2, from a capped score.
  __device__ __forceinline__ float slope(float capped) const {
    return fmaf(capped * capped, -inverse_squared, 1);
  }

 private:
  template <int kCount>
  __device__ __forceinline__ bool all_small(const float (&scores)[kCount]) const {
    float largest[2] = {};
#pragma unroll
    for (int i = 0; i < kCount; ++i) largest[i % 2] = fmaxf(largest[i % 2], fabsf(scores[i]));
    const float score = fmaxf(largest[0], largest[1]);
    return __all_sync(~0u, score * score <= squared_limit);
  }

  __device__ __forceinline__ float by_polynomial(float score) const {
    const float u = score * score;
    return score * fmaf(fmaf(fmaf(coefficients[2], u, coefficients[1]), u, coefficients[0]), u, 1);
  }

  // tanh(x) = 1 - 2 / (e^(2 x) + 1)
  __device__ __forceinline__ float by_exponential(float score) const {
    return fmaf(__fdividef(-2, ptx::exp2(score * doubled_log2e) + 1), height, height);
  }
};

}  // namespace cookbook
