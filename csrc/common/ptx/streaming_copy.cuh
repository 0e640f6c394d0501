// cp.async for data that is read once, in long runs.
#pragma once

#include <cstdint>

#ifndef HINT
#define HINT 0
#endif

namespace cookbook::ptx {

__device__ __forceinline__ void stream_16_bytes_async(uint32_t to, const void* from,
                                                      bool in_bounds) {
  const int bytes = in_bounds ? 16 : 0;
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  if constexpr (HINT == 0)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
  if constexpr (HINT == 1)
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
  if constexpr (HINT == 2)
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to),
                 "l"(from), "r"(bytes), "l"(policy)
                 : "memory");
}

}  // namespace cookbook::ptx
