// A warpgroup's accumulators on their way to the next product, or to shared memory.
#pragma once

#include "attention-backward/tiles.cuh"

namespace cookbook::attention_backward {

// One thread's share of a square of 64 x 64.
constexpr int kSquareShare = kPieceFloats / ptx::kWarpgroupThreads;
constexpr int kSlicesPerPanel = kPanel / kMmaDepth;

// One thread's share of S, P, dP or dS.
constexpr int kScoreShare = kQueryTile / 2;
using Scores = float[kScoreShare];

// Sixteen columns in the element type, laid out as wgmma's A and as stmatrix want them.
using Slice = uint32_t[4];
constexpr int kSlices = kQueryTile / kMmaDepth;

__device__ __forceinline__ int thread_in_group() { return threadIdx.x % ptx::kWarpgroupThreads; }

// A thread's columns count from here; score_bits.cuh says where each of its scores lies.
__device__ __forceinline__ int own_column() { return threadIdx.x % 4 * 2; }

__device__ __forceinline__ int own_key(int first_key, int row) {
  return first_key + thread_in_group() / 32 * 16 + threadIdx.x % 32 / 4 + 8 * row;
}

__device__ __forceinline__ void round_slice(Slice& slice, const float* values, float factor = 1) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    slice[i] = pack<Element>(values[2 * i] * factor, values[2 * i + 1] * factor);
  }
}

__device__ __forceinline__ void round_scores(Slice (&slices)[kSlices], const Scores& scores) {
#pragma unroll
  for (int i = 0; i < kSlices; ++i) round_slice(slices[i], scores + 8 * i);
}

// Writes slice `index` of the swizzled square that starts at `square`.
__device__ __forceinline__ void store_slice(uint32_t square, int index, const Slice& slice) {
  const int lane = threadIdx.x % 32, row = thread_in_group() / 32 * 16 + lane % 16;
  ptx::store_matrices(square + (swizzled_offset(row, lane / 16) ^ index * 32), slice);
}

__device__ __forceinline__ void store_square(uint32_t square, const float* values, float factor) {
#pragma unroll
  for (int index = 0; index < kSlicesPerPanel; ++index) {
    Slice slice;
    round_slice(slice, values + 8 * index, factor);
    store_slice(square, index, slice);
  }
}

// Gives the other consumer this one's rows of dS.
__device__ __forceinline__ void share_ds(ScoreTile& tile, ScoreBarriers& barriers, uint32_t parity,
                                         int consumer, const Slice (&ds)[kSlices]) {
  barriers.read.wait(parity ^ 1);
#pragma unroll
  for (int i = 0; i < kSlices; ++i) {
    store_slice(tile.address(consumer * kPanel, i / kSlicesPerPanel * kPanel), i % kSlicesPerPanel,
                ds[i]);
  }
  ptx::fence_async_proxy();
  arrive_as_warp(barriers.written.address());
}

// Sums of dQ stay in register order, which no other code has to understand. A warp's vectors cover
// the bytes of its own rows in the parcel's two squares, so it can round them in place.
__device__ __forceinline__ int sum_vector_index(int vector) {
  const int warp = thread_in_group() / 32, lane = threadIdx.x % 32;
  return ((vector / 4 * kWarpsPerGroup + warp) * 4 + vector % 4) * 32 + lane;
}

__device__ __forceinline__ void store_sums(float4* sums, const float (&dq)[kSquareShare]) {
#pragma unroll
  for (int i = 0; i < kSquareShare; i += 4) {
    sums[sum_vector_index(i / 4)] = {dq[i], dq[i + 1], dq[i + 2], dq[i + 3]};
  }
}

__device__ __forceinline__ void add_sums(float (&dq)[kSquareShare], const float4* sums) {
#pragma unroll
  for (int i = 0; i < kSquareShare; i += 4) {
    const float4 sum = sums[sum_vector_index(i / 4)];
    dq[i] += sum.x, dq[i + 1] += sum.y, dq[i + 2] += sum.z, dq[i + 3] += sum.w;
  }
}

}  // namespace cookbook::attention_backward
