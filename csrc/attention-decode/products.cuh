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
  static constexpr int kSharedBytes = kQueryInRegisters ? 0 : kWarps * kMma * kRowBytes;

  __device__ __forceinline__ Queries(const Arguments& a, const Job& job, uint4* shared)
      : shared_(shared + threadIdx.x) {
    const auto pair_reader = [&](int in_block) {
      const Row row = job.row(a, in_block);
      const Element* start = a.query.at(row.sequence, row.head, row.query);
      const auto* pairs = reinterpret_cast<const uint32_t*>(start) + lane_index() % kQuad;
      const int chunks = in_block < job.rows ? a.dim / kChunkElements : 0;
      return [=](int chunk) { return chunk < chunks ? pairs[chunk * kQuad] : 0; };
    };
    const auto upper = pair_reader(row_in_block(0)), lower = pair_reader(row_in_block(1));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      at(step) = {upper(2 * step), lower(2 * step), upper(2 * step + 1), lower(2 * step + 1)};
    }
  }

  __device__ __forceinline__ uint4& at(int step) {
    if constexpr (kQueryInRegisters) return registers_[step];
    return shared_[step * kThreads];
  }

 private:
  uint4 registers_[kQueryInRegisters ? kSteps : 1];
  uint4* shared_;
};

// The weights of 16 keys, rounded, as the left side of a product.
__device__ __forceinline__ void pack_weights(uint32_t (&to)[4], Scores& weights, int step) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float* pair = weights.blocks[2 * step + i / 2] + i % 2 * 2;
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
    const uint4 q = queries.at(step);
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
    pack_weights(p[step], weights, step);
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
    const uint4 q = queries.at(step);
    const uint32_t rows[4] = {q.x, q.y, q.z, q.w};
    const uint32_t own = tile + tile_offset(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
    for (int n = 0; n < kWarpKeys / kMma; ++n) {
      uint32_t k[4];
      ptx::load_matrices(k, own + n * kMma * kPanelRowBytes);
      ptx::mma_16x8x16<Element>(scores.blocks[2 * n], rows, k[0], k[1]);
      ptx::mma_16x8x16<Element>(scores.blocks[2 * n + 1], rows, k[2], k[3]);
    }
  }
}

// out += P V, for the same keys.
__device__ __forceinline__ void multiply_values(Output& out, Scores& weights, uint32_t tile) {
  const int lane = lane_index();
  tile += warp_first_key() * kPanelRowBytes;
#pragma unroll
  for (int step = 0; step < kWarpKeys / kMma; ++step) {
    uint32_t p[4];
    pack_weights(p, weights, step);
#pragma unroll
    for (int n = 0; n < kHeadDim / kMma; ++n) {
      uint32_t v[4];
      ptx::load_matrices_transposed(
          v, tile + tile_offset(lane % 16, 2 * n + lane / 16) + step * kMma * kPanelRowBytes);
      ptx::mma_16x8x16<Element>(out.blocks[2 * n], p, v[0], v[1]);
      ptx::mma_16x8x16<Element>(out.blocks[2 * n + 1], p, v[2], v[3]);
    }
  }
}

#endif

}  // namespace cookbook::decode
