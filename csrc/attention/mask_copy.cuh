// Copies a piece of an additive mask into shared memory, without waiting for it.
#pragma once

#include "attention/mask.cuh"
#include "common/ptx/async_copy.cuh"

namespace cookbook {

// A small mask that every block reads would queue at a few lines of L2, so it goes through L1. A
// large one would only crowd that. Where `in_bounds` is false, nothing is read and zeros arrive.
__device__ __forceinline__ void copy_mask_piece(const Mask& mask, uint32_t to, const char* from,
                                                bool in_bounds) {
  constexpr int64_t kSmallBytes = 64 << 10;
  if (mask.queries * mask.query_bytes > kSmallBytes)
    return ptx::copy_16_bytes_async(to, from, in_bounds);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(in_bounds ? 16 : 0)
               : "memory");
}

}  // namespace cookbook
