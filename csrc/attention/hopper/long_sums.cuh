// Keeps the output accurate over very many keys.
//
// The tensor cores round a running sum toward zero at every step. Where the terms share a sign, the
// output comes out low by a fraction that grows with the keys: about 0.2% at 262,144. The backward
// pass subtracts dO . O from numbers that are nearly equal to it, which makes that a large error in
// dQ. So every kFlushTiles tiles the sums are added to totals, with ordinary rounding, and start
// again from zero.
#pragma once

#include "attention/hopper/softmax.cuh"

namespace cookbook::hopper {

// The totals live in local memory: there are no registers for them, and they are rarely touched.
class LongSums {
 public:
  // Called before each step but the first. No product may be writing to `output`.
  __device__ __forceinline__ void flush_if_due(int step, Output& output, Softmax& softmax) {
    if constexpr (Config::kFlushTiles > 0) {
      if (unsigned(step) % max(Config::kFlushTiles, 1) != 0) [[likely]]
        return;
      restore(step, output, softmax);
      float* const totals = address();
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) totals[i] = output[i], output[i] = 0;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        totals[kSums + half] = softmax.sum_[half], softmax.sum_[half] = 0;
        totals[kReferences + half] = softmax.reference_[half];
      }
    }
  }

  // Adds back what the steps before this one have flushed. The reference may have moved since.
  __device__ __forceinline__ void restore(int step, Output& output, Softmax& softmax) {
    if constexpr (Config::kFlushTiles > 0) {
      if (step <= Config::kFlushTiles) return;
      const float* const totals = address();
      float factor[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        factor[half] = softmax.shrinkage_since(totals[kReferences + half], half);
        softmax.sum_[half] += totals[kSums + half] * factor[half];
      }
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) output[i] += totals[i] * factor[row_half(i)];
    }
  }

 private:
  static constexpr int kOutputs = sizeof(Output) / sizeof(float);
  static constexpr int kSums = kOutputs, kReferences = kSums + 2;

  // Hidden from the compiler, which would otherwise keep the totals in registers, and spill.
  __device__ __forceinline__ float* address() {
    float* totals = totals_;
    asm volatile("" : "+l"(totals));
    __builtin_assume(__isLocal(totals));
    return totals;
  }

  float totals_[kReferences + 2];
};

}  // namespace cookbook::hopper
