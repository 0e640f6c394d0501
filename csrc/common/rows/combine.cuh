// Ways to combine two partial results. Each gives the same bits for (a, b) as for (b, a), so all
// the threads of a reduction agree on its result.
#pragma once

#include <cfloat>

#include "common/ptx/exp2.cuh"

namespace cookbook::rows {

struct Add {
  __device__ __forceinline__ float operator()(float a, float b) const { return a + b; }
  // Two sums for the price of one trip through the barriers.
  __device__ __forceinline__ float2 operator()(float2 a, float2 b) const {
    return {a.x + b.x, a.y + b.y};
  }
};

struct Max {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// e^(x - max). It subtracts before it scales, since max * log2(e) may overflow, and would lose the
// low bits of x.
__device__ __forceinline__ float exp_below(float x, float max) {
  return ptx::exp2((x - max) * ptx::kLog2E);
}

// The online softmax's summary of some elements: their maximum, and the sum of e^(x - max).
struct MaxAndSum {
  // Not -infinity: where every element is masked with that, x - max would be NaN.
  float max = -FLT_MAX;
  float sum = 0;
};

struct Merge {
  __device__ __forceinline__ MaxAndSum operator()(MaxAndSum a, MaxAndSum b) const {
    const MaxAndSum high = a.max > b.max ? a : b, low = a.max > b.max ? b : a;
    return {high.max, fmaf(low.sum, exp_below(low.max, high.max), high.sum)};
  }
};

}  // namespace cookbook::rows
