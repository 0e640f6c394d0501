// A request that brings memory into the L2 cache, and which nothing waits for.
#pragma once

#include <cstdint>

namespace cookbook::ptx {

// From the 16-byte boundary at or before `from`; `bytes` is a multiple of 16. Hopper and later.
__device__ __forceinline__ void prefetch_to_l2(const void* from, int bytes) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(from) & ~uintptr_t{15};
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes) : "memory");
}

}  // namespace cookbook::ptx
