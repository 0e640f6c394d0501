// Sums and maxima across the lanes of a warp.
#pragma once

namespace cookbook::attention {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;

// Every lane gets the result of its group of kLanes neighbours.
template <int kLanes>
__device__ __forceinline__ float max_across(float x) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, step));
  return x;
}

template <int kLanes>
__device__ __forceinline__ float sum_across(float x) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2) x += __shfl_xor_sync(kAllLanes, x, step);
  return x;
}

}  // namespace cookbook::attention
