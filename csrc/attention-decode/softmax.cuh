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
    float next[kLaneRows] = {}, shrink[kLaneRows];
    logits.for_each([&](float x, int r, int c) { next[r] = fmaxf(c ? next[r] : largest[r], x); });
    bool has_grown = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      next[r] = fmaxf(next[r], __shfl_xor_sync(kAllLanes, next[r], 1));
      next[r] = fmaxf(next[r], __shfl_xor_sync(kAllLanes, next[r], 2));
      has_grown |= next[r] > largest[r];
      shrink[r] = weight_of(largest[r], offset_for(next[r]));
      largest[r] = next[r];
      sum[r] *= shrink[r];
    }
    if (__any_sync(kAllLanes, has_grown)) {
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

  __device__ void merge(const Part& other) {
    const float next = fmaxf(largest, other.largest), offset = offset_for(next);
    const float mine = weight_of(largest, offset), theirs = weight_of(other.largest, offset);
    const auto mix = [&](float x, float y) { return mine * x + theirs * y; };
    out = {mix(out.x, other.out.x), mix(out.y, other.out.y), mix(out.z, other.out.z),
           mix(out.w, other.out.w)};
    sum = mix(sum, other.sum);
    largest = next;
  }

  // For the part that holds all of a row's keys. With none, the row is 0 and its lse is +inf.
  __device__ void finish(const Arguments& a, int sequence, int head, int query, int column) const {
    const float inverse = sum == 0 ? 0 : __fdividef(1, sum);
    *reinterpret_cast<uint2*>(a.out.at(sequence, head, query) + column) = {
        pack<Element>(out.x * inverse, out.y * inverse),
        pack<Element>(out.z * inverse, out.w * inverse)};
    if (a.lse && column == 0) {
      a.lse[a.row_index(sequence, head, query)] = sum == 0 ? INFINITY : largest + __logf(sum);
    }
  }
};

}  // namespace cookbook::decode
