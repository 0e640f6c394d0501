// A softmax in parts. A part is known by its largest logit m, its sum l = Σ exp(x - m) and its
// output o = Σ exp(x - m) v. Two parts merge into one:
//
//     m = max(m₁, m₂)      l = e^(m₁ - m) l₁ + e^(m₂ - m) l₂      o likewise
//
// and the result is o / l. That one rule joins a warp's tiles, a block's warps and a row's splits.
#pragma once

#include <cmath>

#include "attention-decode/fragments.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::decode {

// What to subtract from logits. A part that has seen no key has m = -inf, and -inf + inf is NaN.
__device__ __forceinline__ float offset_for(float largest) {
  return largest == -INFINITY ? 0 : largest;
}

// The difference comes first: a mask's most negative float, times log2(e), would overflow.
__device__ __forceinline__ float weight_of(float logit, float offset) {
  return ptx::exp2((logit - offset) * ptx::kLog2E);
}

// A warp's part, for each of a lane's rows. Each lane of a quad sums its own columns.
struct RunningSoftmax {
  float largest[kLaneRows], sum[kLaneRows] = {};

  __device__ RunningSoftmax() {
#pragma unroll
    for (float& m : largest) m = -INFINITY;
  }

  // Turns a tile's logits into weights, and rescales `out` to agree with them.
  __device__ __forceinline__ void update(Scores& logits, Output& out) {
    float next[kLaneRows] = {largest[0], largest[1]};
    logits.for_each([&](float x, int r, int) { next[r] = fmaxf(next[r], x); });
    // After the first tiles a maximum seldom grows.
    if (__any_sync(kAllLanes, next[0] > largest[0] || next[1] > largest[1])) {
      float shrink[kLaneRows];
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        next[r] = fmaxf(next[r], __shfl_xor_sync(kAllLanes, next[r], 1));
        next[r] = fmaxf(next[r], __shfl_xor_sync(kAllLanes, next[r], 2));
        shrink[r] = weight_of(largest[r], offset_for(next[r]));
        largest[r] = next[r];
        sum[r] *= shrink[r];
      }
      out.for_each([&](float& element, int r, int) { element *= shrink[r]; });
    }
    logits.for_each([&](float& x, int r, int) {
      x = weight_of(x, offset_for(largest[r]));
      sum[r] += x;
    });
  }
};

// Four columns of one row's part.
struct Part {
  static constexpr int kColumns = 4;
  float4 out = {};
  float largest = -INFINITY, sum = 0;

  // From a row of `width` floats and its tail.
  __device__ static Part load(const float* row, int column, int width) {
    const float2 tail = *reinterpret_cast<const float2*>(row + width);
    return {*reinterpret_cast<const float4*>(row + column), tail.x, tail.y};
  }

  __device__ void store(float* row, int column, int width) const {
    *reinterpret_cast<float4*>(row + column) = out;
    if (column == 0) *reinterpret_cast<float2*>(row + width) = {largest, sum};
  }

  // Adds a part whose largest logit is no larger than this one's.
  __device__ void add(const Part& part) {
    const float weight = weight_of(part.largest, offset_for(largest));
    out.x += weight * part.out.x, out.y += weight * part.out.y;
    out.z += weight * part.out.z, out.w += weight * part.out.w;
    sum += weight * part.sum;
  }

  template <int kCount>
  __device__ static Part merged(const Part (&parts)[kCount]) {
    if constexpr (kCount == 1) return parts[0];
    Part total;
#pragma unroll
    for (const Part& part : parts) total.largest = fmaxf(total.largest, part.largest);
#pragma unroll
    for (const Part& part : parts) total.add(part);
    return total;
  }

  // Among each `lanes` neighbours.
  __device__ Part merged_across(int lanes) const {
    Part total{.largest = largest};
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      total.largest = fmaxf(total.largest, __shfl_xor_sync(kAllLanes, total.largest, distance));
    }
    total.add(*this);
#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) {
      const auto gather = [&](float& x) { x += __shfl_xor_sync(kAllLanes, x, distance); };
      gather(total.out.x), gather(total.out.y), gather(total.out.z), gather(total.out.w);
      gather(total.sum);
    }
    return total;
  }

  // For the part that holds all of a row's keys. With none, the row is 0 and its lse is +inf.
  __device__ void finish(const Arguments& a, Row row, int column) const {
    const float inverse = sum == 0 ? 0 : __fdividef(1, sum);
    *reinterpret_cast<uint2*>(a.out.at(row.sequence, row.head, row.query) + column) = {
        pack<Element>(out.x * inverse, out.y * inverse),
        pack<Element>(out.z * inverse, out.w * inverse)};
    if (a.lse && column == 0) {
      a.lse[a.index_of(row)] = sum == 0 ? INFINITY : largest + __logf(sum);
    }
  }
};

}  // namespace cookbook::decode
