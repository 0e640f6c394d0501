// A warp's 16 rows of a finished tile on their way out: through the gate, then shared memory, then
// the TMA. They leave in pieces: the result 16 columns at a time and then, for training, whole
// panels of gate and up, which need no arithmetic.
#pragma once

#include "matmul/hopper/tma_stores.cuh"
#include "swiglu/activations.cuh"

namespace cookbook::linear_swiglu {

using namespace matmul;

// The tile of the result. The matmul's is twice as wide: gate on the left, up on the right.
constexpr int kColumns = Config::kTileN / 2;
constexpr int kPanels = kColumns / kPanel;

constexpr int kSquare = 16, kSquares = kPanel / kSquare;  // what one `stmatrix` writes

enum Output { kResult, kGate, kUp, kOutputs };

constexpr int kResultPieces = kPanels * kSquares;
constexpr int kMostPieces = kResultPieces + (kOutputs - 1) * kPanels;

struct Destinations {
  CUtensorMap maps[kOutputs];
  int pieces;  // that each tile sends

  explicit Destinations(const Call& call)
      : pieces(kResultPieces + (call.output_count - 1) * kPanels) {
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
      : to_(to), buffers_(shared + warp * kBuffers * OutgoingRows::kBufferBytes), warp_(warp) {}

  // Rounds the sums, as two separate products would, which frees them for the next tile.
  __device__ void take(const Sums& sums, Tile tile) {
    tile_ = tile;
    pieces_ = to_.pieces;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) pairs_[i] = pack<Element>(sums[2 * i], sums[2 * i + 1]);
  }

  __device__ int pieces() const { return pieces_; }

  // Registers have no run-time index, so call it from an unrolled loop, and in order.
  __device__ __forceinline__ void send(int piece) const {
    const bool is_gated = piece < kResultPieces;
    const int panel = is_gated ? piece / kSquares : piece - kResultPieces + kPanels;
    const int first = is_gated ? piece % kSquares : 0, end = is_gated ? first + 1 : kSquares;
    const Output output = Output(panel / kPanels);
    const uint32_t buffer = buffers_ + panel % kBuffers * OutgoingRows::kBufferBytes;
    if (first == 0) {
      if (ptx::elect_one()) ptx::wait_for_store_reads<kBuffers - 1>();
      __syncwarp();
    }
#pragma unroll
    for (int square = 0; square < kSquares; ++square) {
      if (first <= square && square < end) write(buffer, output, panel % kPanels, square);
    }
    if (end < kSquares) return;
    ptx::fence_async_proxy();
    __syncwarp();
    if (ptx::elect_one()) {
      ptx::tma_store(to_.maps[output], buffer, tile_.column + panel % kPanels * kPanel,
                     tile_.row + warp_ * OutgoingRows::kRows, 0, 0);
      ptx::commit_stores();
    }
  }

  __device__ __forceinline__ void send_from(int first) const {
    if (first >= pieces_) return;
#pragma unroll
    for (int piece = 0; piece < kMostPieces; ++piece) {
      if (first <= piece && piece < pieces_) send(piece);
    }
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

  __device__ __forceinline__ void write(uint32_t buffer, Output output, int panel,
                                        int square) const {
    const int lane = threadIdx.x % 32;
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pairs[i] = pair_of(output, 4 * (panel * kSquares + square) + i);
    ptx::store_matrices(buffer + swizzled_offset(lane % 16, 2 * square + lane / 16), pairs);
  }

  const Destinations& to_;
  uint32_t buffers_;
  int warp_;
  int pieces_ = 0;
  Tile tile_;
  uint32_t pairs_[2 * kPairs];
};

}  // namespace cookbook::linear_swiglu
