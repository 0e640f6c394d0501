// The dot product of two runs of eight 16-bit elements, in fp32.
#pragma once

#include "common/element.cuh"

namespace cookbook {

template <class T>
__device__ __forceinline__ float dot(uint4 left, uint4 right) {
  const uint32_t a[] = {left.x, left.y, left.z, left.w}, b[] = {right.x, right.y, right.z, right.w};
  float sum = 0;
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const float2 x = unpack<T>(a[pair]), y = unpack<T>(b[pair]);
    sum = fmaf(x.y, y.y, fmaf(x.x, y.x, sum));
  }
  return sum;
}

}  // namespace cookbook
