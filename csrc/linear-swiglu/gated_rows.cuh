// A warp's 16 rows of a finished tile on their way out: through the gate, then shared memory, then
// the TMA. They leave a panel at a time: those of the result and, for training, of gate and up.
#pragma once

#include "matmul/hopper/tma_stores.cuh"
#include "swiglu/activations.cuh"

namespace cookbook::linear_swiglu {

using namespace matmul;

// The tile of the result. The matmul's is twice as wide: gate on the left, up on the right.
constexpr int kColumns = Config::kTileN / 2;
constexpr int kPanels = kColumns / kPanel;

enum Output { kResult, kGate, kUp, kOutputs };

struct Destinations {
  CUtensorMap maps[kOutputs];
  int panels;  // that each tile sends

  explicit Destinations(const Call& call) : panels(call.output_count * kPanels) {
    for (int i = 0; i < call.output_count; ++i) {
      maps[i] = tile_map(call.outputs[i], OutgoingRows::kRows);
    }
  }
};

class GatedRows {
 public:
  // The matmul's buffers, which panels take in turn.
  static constexpr int kSharedBytes = OutgoingRows::kSharedBytes;
  static constexpr int kBuffers = OutgoingRows::kBuffers;
  static_assert(kPanels % kBuffers == 0);

  __device__ GatedRows(const Destinations& to, uint32_t shared, int warp)
      : to_(to),
        buffers_(shared + warp * kBuffers * OutgoingRows::kBufferBytes),
        warp_(warp),
        sent_(to.panels) {}

  // Rounds the sums, as two separate products would, which frees them for the next tile.
  __device__ void take(const Sums& sums, Tile tile) {
    tile_ = tile;
    sent_ = 0;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) pairs_[i] = pack<Element>(sums[2 * i], sums[2 * i + 1]);
  }

  __device__ bool is_empty() const { return sent_ == to_.panels; }

  __device__ void send_panel() {
    const uint32_t buffer = buffers_ + sent_ % kBuffers * OutgoingRows::kBufferBytes;
    if (ptx::elect_one()) ptx::wait_for_store_reads<kBuffers - 1>();
    __syncwarp();
    // Registers have no run-time index, so each panel gets code of its own.
#pragma unroll
    for (int i = 0; i < kOutputs * kPanels; ++i) {
      if (i == sent_) write(buffer, Output(i / kPanels), i % kPanels);
    }
    ptx::fence_async_proxy();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::tma_store(to_.maps[sent_ / kPanels], buffer, tile_.column + sent_ % kPanels * kPanel,
                     tile_.row + warp_ * OutgoingRows::kRows, 0, 0);
      ptx::commit_stores();
    }
    ++sent_;
  }

  __device__ void send_rest() {
#pragma unroll 1
    while (!is_empty()) send_panel();
  }

  // Shared memory must outlive the TMA's reads of it.
  __device__ void drain() const {
    if (ptx::elect_one()) ptx::wait_for_store_reads<0>();
  }

 private:
  static constexpr int kPairs = kColumns / 4;  // that a thread holds of gate, and of up

  __device__ __forceinline__ uint32_t pair_of(Output output, int i) const {
    uint32_t both[2] = {pairs_[i], pairs_[kPairs + i]};
    if (output != kResult) return both[output == kUp];
    ptx::pin(both);  // or the compiler gates the whole tile ahead of the loop, and spills
    const float2 gate = unpack<Element>(both[0]), up = unpack<Element>(both[1]);
    using Silu = swiglu::Silu<Element>;
    return pack<Element>(Silu::of(gate.x).value * up.x, Silu::of(gate.y).value * up.y);
  }

  __device__ __forceinline__ void write(uint32_t buffer, Output output, int panel) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kPanel / 16; ++i) {
      uint32_t square[4];  // of 16 rows and 16 columns
#pragma unroll
      for (int j = 0; j < 4; ++j) square[j] = pair_of(output, panel * kPanel / 4 + 4 * i + j);
      ptx::store_matrices(buffer + swizzled_offset(lane % 16, 2 * i + lane / 16), square);
    }
  }

  const Destinations& to_;
  uint32_t buffers_;
  int warp_;
  int sent_;
  Tile tile_;
  uint32_t pairs_[2 * kPairs];
};

}  // namespace cookbook::linear_swiglu
