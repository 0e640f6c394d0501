// The online softmax's step: one more piece of a row joins a thread's maximum and sum.
#pragma once

#include "common/rows/combine.cuh"
#include "common/rows/share.cuh"

namespace cookbook::rows {

// A maximum needs no rounding, so 16-bit elements are compared in pairs, as they lie.
template <class T, int kLanes, int kSlots>
__device__ __forceinline__ float max_of(const Held<T, kLanes, kSlots>& held) {
  using Word = std::conditional_t<sizeof(T) == 4, float,
                                  std::conditional_t<kIsFp16<T>, __half2, nv_bfloat162>>;
  Word max = reinterpret_cast<const Word&>(held.slot[0].word[0]);
#pragma unroll
  for (const auto& vector : held.slot) {
#pragma unroll
    for (const uint32_t& word : vector.word) {
      if constexpr (sizeof(T) == 4) {
        max = fmaxf(max, __uint_as_float(word));
      } else {
        max = __hmax2(max, reinterpret_cast<const Word&>(word));
      }
    }
  }
  if constexpr (sizeof(T) == 4) {
    return max;
  } else {
    return fmaxf(float(max.x), float(max.y));
  }
}

__device__ __forceinline__ MaxAndSum absorb(MaxAndSum so_far, float x) {
  const float max = fmaxf(so_far.max, x);
  return {max, fmaf(so_far.sum, exp_below(so_far.max, max), exp_below(x, max))};
}

// The piece's filling must be -infinity, which adds nothing.
template <class T, int kLanes, int kSlots>
__device__ __forceinline__ MaxAndSum absorb(MaxAndSum so_far, const Held<T, kLanes, kSlots>& held) {
  const float max = fmaxf(so_far.max, max_of(held));
  float sum = 0;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    float of_slot = exp_below(held(slot, 0), max);
#pragma unroll
    for (int lane = 1; lane < kLanes; ++lane) of_slot += exp_below(held(slot, lane), max);
    sum += of_slot;
  }
  return {max, fmaf(so_far.sum, exp_below(so_far.max, max), sum)};
}

}  // namespace cookbook::rows
