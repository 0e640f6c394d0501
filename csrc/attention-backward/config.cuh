// What is fixed when the backward kernel is compiled.
#pragma once

#include "common/element.cuh"
#include "common/ptx/roles.cuh"
#include "common/tensor_map.cuh"

namespace cookbook::attention_backward {

struct Config {
  using Element = ELEMENT;
  static constexpr int kHeadDim = HEAD_DIM;
  static constexpr bool kCausal = CAUSAL;

  static constexpr int kQueryStages = QUERY_STAGES;
  // The first key tile to reach a piece of dQ stores it and the last one rounds it, so that no
  // other kernel has to clear or convert the sums.
  static constexpr bool kFusedDq = FUSED_DQ;
  // The second warpgroup starts each step after the first, so their exponentials do not coincide.
  static constexpr bool kStagger = STAGGER;
  // A finished sum is dropped from L2, which would otherwise write it back to DRAM.
  static constexpr bool kDiscardSums = DISCARD_SUMS;
  // A wgmma with both operands in shared memory leaves it little time for ordinary loads. So the
  // row terms are loaded before S and dP start, and dP's accumulators start at -delta. With a
  // head of 64 a thread has twice the terms, and no registers to hold them.
  static constexpr bool kEarlyTerms = EARLY_TERMS && kHeadDim == 128;
  // Each dQ is computed in the following step, so that no consumer waits for the other's dS.
  static constexpr bool kLateDq = LATE_DQ;
};

using Element = Config::Element;

// A panel is 64 columns of a tile: one swizzled row, and one side of a wgmma.
constexpr int kPanel = kSwizzleBytes / sizeof(Element);
constexpr int kHeadPanels = Config::kHeadDim / kPanel;
constexpr int kMmaDepth = 16;

// Each consumer warpgroup owns 64 keys. The query tile is what its registers then have room for,
// and makes a step's dQ two squares of 64 x 64, one for each consumer.
constexpr int kConsumers = 2;
constexpr int kKeyTile = kConsumers * kPanel;
constexpr int kQueryTile = kConsumers * kPanel / kHeadPanels;

// With a head of 64 there is room to load the next keys while these are in use.
constexpr int kKeyStages = Config::kHeadDim == 64 ? 2 : 1;

// Results leave in parcels: a square of fp32, or up to two of the element type.
constexpr int kParcelFloats = kPanel * kPanel;
constexpr int kParcelBytes = kParcelFloats * sizeof(float);
constexpr int kSquareBytes = kPanel * kSwizzleBytes;

// The producer warpgroup is one loading warp and three writing warps.
constexpr int kWriters = 3;
constexpr int kWarpsPerGroup = ptx::kWarpgroupThreads / 32;
constexpr int kConsumerWarps = kConsumers * kWarpsPerGroup;
constexpr int kThreads = (1 + kConsumers) * ptx::kWarpgroupThreads;
constexpr int kProducerRegisters = 24;
constexpr int kConsumerRegisters = 240;

}  // namespace cookbook::attention_backward
