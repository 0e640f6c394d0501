// Tiles in shared memory, and the barriers that say whose they are.
#pragma once

#include "attention-backward/problem.cuh"
#include "common/ptx/bulk.cuh"
#include "common/ptx/shared.cuh"
#include "common/ring.cuh"

namespace cookbook::attention_backward {

// Panels of swizzled rows, one after the other.
template <int kRows, int kColumns>
struct alignas(kSwizzleAlignment) Tile {
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  Element elements[kRows * kColumns];

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    return column / kPanel * kPanelBytes + row * kSwizzleBytes + column % kPanel * sizeof(Element);
  }

  __device__ uint32_t address(int row = 0, int column = 0) const {
    return ptx::shared_address(this) + offset(row, column);
  }

  __device__ __forceinline__ void load(const HeadTiles& from, int row, uint32_t full,
                                       ptx::Evict evict) {
#pragma unroll
    for (int column = 0; column < kColumns; column += kPanel) {
      from.load(address(0, column), full, row, column, evict);
    }
  }
};

using KeyTile = Tile<kKeyTile, Config::kHeadDim>;
using ValueTile = Tile<kKeyTile, Config::kValueDim>;
using QueryTile = Tile<kQueryTile, Config::kHeadDim>;
using GradOutTile = Tile<kQueryTile, Config::kValueDim>;
using ScoreTile = Tile<kKeyTile, kQueryTile>;

// One arrival for a whole warp, after all its lanes' reads and writes.
__device__ __forceinline__ void arrive_as_warp(uint32_t barrier) {
  __syncwarp();
  if (ptx::elect_one()) ptx::barrier_arrive(barrier);
}

struct Barrier {
  uint64_t state;

  __device__ uint32_t address() const { return ptx::shared_address(this); }
  __device__ void arrive() { ptx::barrier_arrive(address()); }
  __device__ void expect(int bytes) { ptx::barrier_expect_bytes(address(), bytes); }
  __device__ void wait(uint32_t parity) { ptx::barrier_wait(address(), parity); }
};

// Each consumer writes its keys' rows of dS, and reads all of them.
struct ScoreBarriers {
  Barrier written, read;

  __device__ void init() {
    ptx::barrier_init(written.address(), kConsumerWarps);
    ptx::barrier_init(read.address(), kConsumerWarps);
  }
};

}  // namespace cookbook::attention_backward
