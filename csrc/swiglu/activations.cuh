// The functions that open a gate. Each is x times a share between 0 and 1, and comes with its
// slope.
#pragma once

#include "common/element.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::swiglu {

struct Activated {
  float value, slope;  // the compiler drops the slope where nothing reads it
};

// The hardware's approximations err in the last few bits of fp32, which a 16-bit T rounds away.
template <class T>
__device__ __forceinline__ float sigmoid(float x) {
  if constexpr (sizeof(T) == 2) return __fdividef(1, 1 + ptx::exp2(-ptx::kLog2E * x));
  return 1 / (1 + expf(-x));
}

template <class T>
struct Silu {
  __device__ static Activated of(float x) {
    const float share = sigmoid<T>(x);
    return {x * share, share * (1 + x * (1 - share))};
  }
};

// The share is the normal distribution's.
template <class T>
struct Gelu {
  __device__ static Activated of(float x) {
    constexpr float kRootOfHalf = 0.70710678f, kPeakDensity = 0.39894228f;  // 1 / √(2π)
    const float share = 0.5f * (1 + erff(kRootOfHalf * x));
    return {x * share, share + x * kPeakDensity * expf(-0.5f * x * x)};
  }
};

// GELU's approximation by tanh, written with (1 + tanh(u)) / 2 = sigmoid(2 u).
template <class T>
struct TanhGelu {
  __device__ static Activated of(float x) {
    constexpr float kLinear = 1.59576912f, kCubic = 0.044715f * kLinear;  // 2 √(2 / π)
    const float share = sigmoid<T>(x * (kLinear + kCubic * x * x));
    return {x * share, share + x * share * (1 - share) * (kLinear + 3 * kCubic * x * x)};
  }
};

}  // namespace cookbook::swiglu
