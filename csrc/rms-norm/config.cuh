// What a unit of either norm is compiled for.
#pragma once

#include "common/element.cuh"
#include "common/ptx/roles.cuh"
#include "common/rows/rows.cuh"
#include "common/rows/share.cuh"
#include "rms-norm/formula.cuh"

namespace cookbook::norms {

using Element = ELEMENT;
constexpr int kLanes = rows::kLanesOf<Element>;
using Vector = rows::Vector<Element, kLanes>;

// Clusters, and launches that overlap the end of the kernel before them, came with one card.
constexpr bool kClusters = CLUSTERS;
constexpr bool kOverlapsLaunches = CLUSTERS;

// Every kernel starts with this, before it touches global memory.
__device__ __forceinline__ void follow_previous_kernel() {
  if constexpr (kOverlapsLaunches) ptx::wait_for_previous_kernel();
}

inline Launch overlapped(Launch shape) {
  shape.overlap_previous = kOverlapsLaunches;
  return shape;
}

}  // namespace cookbook::norms
