// The copies of tma.cuh, for a tensor of five axes.
#pragma once

#include "common/ptx/tma.cuh"

namespace cookbook::ptx {

// Innermost first.
struct FiveAxes {
  int x, y, z, w, v;
};

__device__ __forceinline__ void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier,
                                         FiveAxes at, Evict evict) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.v),
      "l"(static_cast<uint64_t>(evict))
      : "memory");
}

__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, FiveAxes at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.v)
               : "memory");
}

__device__ __forceinline__ void tma_store(const CUtensorMap& map, uint32_t from, FiveAxes at) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::
          "l"(&map),
      "r"(from), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.v)
      : "memory");
}

}  // namespace cookbook::ptx
