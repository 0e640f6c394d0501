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
  float to_exponent[4];   // 1 and the coefficients, times the scale and log2(e)

  static Cap of(double height, double scale) {
    const double to_x = std::abs(scale) / height, squared = to_x * to_x;
    Cap cap{.squared_limit = float(kPolynomialLimit * kPolynomialLimit / squared),
            .height = float(to_x > 0 ? 1 / to_x : 0),
            .inverse_squared = float(squared),
            .doubled_log2e = float(2 * ptx::kLog2E * to_x),
            .to_exponent = {float(scale) * ptx::kLog2E}};
    for (int i = 0; i < 3; ++i) {
      cap.coefficients[i] = kCoefficients[i] * std::pow(squared, i + 1);
      cap.to_exponent[i + 1] = cap.coefficients[i] * cap.to_exponent[0];
    }
    return cap;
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
    for (int i = 0; i < kCount; ++i) scores[i] = capped(scores[i]);
  }

  __device__ __forceinline__ float capped(float score) const {
    const bool is_small = Features::kPolynomialCap && score * score <= squared_limit;
    return is_small ? by_polynomial(score) : by_exponential(score);
  }

  // Goes from scores straight to weights, in the hope that all are small, and checks afterwards.
  // The polynomial's last step is then the softmax's own FMA.
  struct Trial {
    const Cap& cap;
    int largest_square = 0;  // floats that are not negative compare as their bits do

    __device__ __forceinline__ void weigh(float low, float high, float offset, float& low_weight,
                                          float& high_weight) {
      low_weight = weight(low, offset), high_weight = weight(high, offset);
      largest_square =
          __vimax3_s32(largest_square, __float_as_int(low * low), __float_as_int(high * high));
    }

    __device__ __forceinline__ bool held() const {
      return !(Features::kCap && Features::kPolynomialCap) ||
             __int_as_float(largest_square) <= cap.squared_limit;
    }

    __device__ __forceinline__ float weight(float score, float offset) const {
      const float (&c)[4] = cap.to_exponent;
      if (!Features::kPolynomialCap)
        return ptx::exp2(fmaf(cap.by_exponential(score), c[0], offset));
      const float u = score * score;
      return ptx::exp2(fmaf(score, fmaf(fmaf(fmaf(c[3], u, c[2]), u, c[1]), u, c[0]), offset));
    }
  };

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
