// The products of a step. Each function queues one as a group of wgmmas, and does not wait for it.
#pragma once

#include "attention-backward/fragments.cuh"
#include "common/ptx/wgmma.cuh"

namespace cookbook::attention_backward {

using ptx::Into;
using ptx::Major;

using KeyGradient = float[kHeadPanels * kSquareShare];
using ValueGradient = float[kValuePanels * kSquareShare];

// Hides the address from the compiler, which would otherwise keep every descriptor derived from it
// in registers from one step to the next, and spill.
__device__ __forceinline__ uint64_t fresh_descriptor(uint32_t address, uint32_t panel_bytes = 16) {
  const uint64_t descriptor = ptx::tile_descriptor(address, panel_bytes);
  uint32_t low = descriptor;
  asm volatile("" : "+r"(low));
  return descriptor >> 32 << 32 | low;
}

// S = K Q' or dP = V dO', for the 64 keys from `first_row` on.
template <Into kInto, int kColumns>
__device__ __forceinline__ void start_scores(Scores& scores, const Tile<kKeyTile, kColumns>& keys,
                                             int first_row,
                                             const Tile<kQueryTile, kColumns>& queries) {
  const uint64_t a = fresh_descriptor(keys.address(first_row));
  const uint64_t b = fresh_descriptor(queries.address());
  ptx::wgmma_fence();
  ptx::wgmma<Element, kInto>(scores, a, b);
#pragma unroll
  for (int column = kMmaDepth; column < kColumns; column += kMmaDepth) {
    ptx::wgmma<Element, Into::kAccumulate>(scores, ptx::advance(a, keys.offset(0, column)),
                                           ptx::advance(b, queries.offset(0, column)));
  }
  ptx::wgmma_commit();
}

// dV += P dO or dK += dS Q, with the left operand in registers.
template <int kColumns>
__device__ __forceinline__ void start_key_gradient(float (&gradient)[kColumns / 2],
                                                   Slice (&weights)[kSlices],
                                                   const Tile<kQueryTile, kColumns>& queries) {
  const uint64_t b = fresh_descriptor(queries.address(), QueryTile::kPanelBytes);
#pragma unroll
  for (Slice& slice : weights) ptx::pin(slice);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < kSlices; ++i) {
    ptx::wgmma<Element, Into::kAccumulate, Major::kMN>(
        gradient, weights[i], ptx::advance(b, QueryTile::offset(i * kMmaDepth, 0)));
  }
  ptx::wgmma_commit();
}

// One piece of dQ = dS' K, over all the block's keys.
__device__ __forceinline__ void start_query_gradient(float (&dq)[kSquareShare], const ScoreTile& ds,
                                                     const KeyTile& keys, int piece) {
  constexpr int kSliceBytes = kMmaDepth * kSwizzleBytes;
  const uint64_t a = fresh_descriptor(ds.address(0, piece_row(piece)));
  const uint64_t b = fresh_descriptor(keys.address(0, piece_column(piece)));
  ptx::wgmma_fence();
  ptx::wgmma<Element, Into::kOverwrite, Major::kMN, Major::kMN>(dq, a, b);
#pragma unroll
  for (int i = 1; i < kKeyTile / kMmaDepth; ++i) {
    ptx::wgmma<Element, Into::kAccumulate, Major::kMN, Major::kMN>(
        dq, ptx::advance(a, i * kSliceBytes), ptx::advance(b, i * kSliceBytes));
  }
  ptx::wgmma_commit();
}

}  // namespace cookbook::attention_backward
