// Additions that the L2 cache carries out, and that nobody waits for. Hopper and later.
#pragma once

namespace cookbook::ptx {

// Each of the four is atomic.
__device__ __forceinline__ void add_four(float4* to, float4 values) {
  asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(values.x),
               "f"(values.y), "f"(values.z), "f"(values.w)
               : "memory");
}

}  // namespace cookbook::ptx
