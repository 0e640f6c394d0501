// cp.async, with a word to the L2 cache on how soon to drop the lines that it reads.
#pragma once

#include "common/ptx/tma.cuh"

namespace cookbook::ptx {

// Writes zeros, and reads nothing, where `in_bounds` is false.
__device__ __forceinline__ void copy_16_bytes_async(uint32_t to, const void* from, bool in_bounds,
                                                    Evict policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to),
               "l"(from), "r"(in_bounds ? 16 : 0), "l"(uint64_t(policy))
               : "memory");
}

}  // namespace cookbook::ptx
