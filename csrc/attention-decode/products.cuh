// The two products, Q Kᵀ and P V. mma.sync and wgmma lay out their registers alike, so nothing else
// depends on which of them runs.
#pragma once

#include "attention-decode/fragments.cuh"
#include "common/ptx/mma.cuh"
#include "common/ptx/shared.cuh"
#if WGMMA
#include "common/ptx/wgmma.cuh"
#endif

namespace cookbook::decode {

// The warp's rows of Q. Each lane reads its own part of them, once, straight from global memory.
class Queries {
 public:
  static constexpr int kSteps = kHeadDim / kMma;
  static constexpr int kSharedBytes = kQueryInRegisters ? 0 : kWarps * kWarpRows * kRowBytes;

  __device__ __forceinline__ Queries(const Arguments& a, const Job& job, uint4* shared)
      : shared_(shared + threadIdx.x) {
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) {
      const auto pair_reader = [&](int row) {
        const Element* start = a.query.at(job.sequence, job.head_of(a, row), job.query_of(a, row));
        const auto* pairs = reinterpret_cast<const uint32_t*>(start) + lane_index() % kQuad;
        const int chunks = row < job.rows ? a.dim / kChunkElements : 0;
        return [=](int chunk) { return chunk < chunks ? pairs[chunk * kQuad] : 0; };
      };
      const auto upper = pair_reader(row_in_block(2 * block));
      const auto lower = pair_reader(row_in_block(2 * block + 1));
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        at(block, step) = {upper(2 * step), lower(2 * step), upper(2 * step + 1),
                           lower(2 * step + 1)};
      }
    }
  }

  __device__ __forceinline__ uint4& at(int block, int step) {
    if constexpr (kQueryInRegisters) return registers_[block][step];
    return shared_[(block * kSteps + step) * kThreads];
  }

 private:
  uint4 registers_[kRowBlocks][kQueryInRegisters ? kSteps : 1];
  uint4* shared_;
};

// The weights of 16 keys, rounded, as the left side of a product.
__device__ __forceinline__ void pack_weights(uint32_t (&to)[4], Scores& weights, int block,
                                             int step) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* pair = weights.blocks[block][2 * step + i / 2] + i % 2 * 2;
    to[i] = pack<Element>(pair[0], pair[1]);
  }
}

#if WGMMA

template <int kColumns>
__device__ __forceinline__ auto& flat(Fragments<kColumns>& fragments) {
  return reinterpret_cast<float (&)[kColumns / 2]>(fragments.blocks);
}

// scores = Q Kᵀ
__device__ __forceinline__ void multiply_keys(Scores& scores, Queries& queries, uint32_t tile) {
  const uint64_t keys = ptx::tile_descriptor(tile);
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < Queries::kSteps; ++step) {
    const uint4 q = queries.at(0, step);
    const uint32_t rows[4] = {q.x, q.y, q.z, q.w};
    const uint64_t columns = ptx::advance(keys, tile_offset(0, 2 * step));
    if (step == 0) {
      ptx::wgmma<Element, ptx::Into::kOverwrite>(flat(scores), rows, columns);
    } else {
      ptx::wgmma<Element, ptx::Into::kAccumulate>(flat(scores), rows, columns);
    }
  }
  ptx::wgmma_commit();
}

__device__ __forceinline__ void wait_for_scores(Scores& scores) {
  ptx::wgmma_wait<0>();
  ptx::pin(flat(scores));
}

// out += P V
__device__ __forceinline__ void multiply_values(Output& out, Scores& weights, uint32_t tile) {
  uint32_t p[kTileKeys / kMma][4];
#pragma unroll
  for (int step = 0; step < kTileKeys / kMma; ++step) {
    pack_weights(p[step], weights, 0, step);
    ptx::pin(p[step]);
  }
  const uint64_t values = ptx::tile_descriptor(tile, kPanelBytes);
  ptx::pin(flat(out));
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < kTileKeys / kMma; ++step) {
    ptx::wgmma<Element, ptx::Into::kAccumulate, ptx::Major::kMN>(
        flat(out), p[step], ptx::advance(values, tile_offset(step * kMma, 0)));
  }
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
  ptx::pin(flat(out));
}

#else

__device__ __forceinline__ void wait_for_scores(Scores&) {}

// scores += Q Kᵀ, for the warp's keys of the tile.
__device__ __forceinline__ void multiply_keys(Scores& scores, Queries& queries, uint32_t tile) {
  const int lane = lane_index();
  tile += warp_first_key() * kPanelRowBytes;
#pragma unroll
  for (int step = 0; step < Queries::kSteps; ++step) {
    uint4 q[kRowBlocks];
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) q[block] = queries.at(block, step);
    const uint32_t own = tile + tile_offset(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
    for (int n = 0; n < kWarpKeys / kMma; ++n) {
      uint32_t k[4];
      ptx::load_matrices(k, own + n * kMma * kPanelRowBytes);
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        const uint32_t rows[4] = {q[block].x, q[block].y, q[block].z, q[block].w};
        ptx::mma_16x8x16<Element>(scores.blocks[block][2 * n], rows, k[0], k[1]);
        ptx::mma_16x8x16<Element>(scores.blocks[block][2 * n + 1], rows, k[2], k[3]);
      }
    }
  }
}

// out += P V, for the same keys.
__device__ __forceinline__ void multiply_values(Output& out, Scores& weights, uint32_t tile) {
  const int lane = lane_index();
  tile += warp_first_key() * kPanelRowBytes;
#pragma unroll
  for (int step = 0; step < kWarpKeys / kMma; ++step) {
    uint32_t p[kRowBlocks][4];
#pragma unroll
    for (int block = 0; block < kRowBlocks; ++block) pack_weights(p[block], weights, block, step);
#pragma unroll
    for (int n = 0; n < kHeadDim / kMma; ++n) {
      uint32_t v[4];
      ptx::load_matrices_transposed(
          v, tile + tile_offset(lane % 16, 2 * n + lane / 16) + step * kMma * kPanelRowBytes);
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        ptx::mma_16x8x16<Element>(out.blocks[block][2 * n], p[block], v[0], v[1]);
        ptx::mma_16x8x16<Element>(out.blocks[block][2 * n + 1], p[block], v[2], v[3]);
      }
    }
  }
}

#endif

}  // namespace cookbook::decode
