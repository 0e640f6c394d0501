// One step along k of a Hopper matmul: its tiles of A and B, their copies and their product.
#pragma once

#include "common/ptx/barrier.cuh"
#include "common/ptx/cluster.cuh"
#include "common/ptx/roles.cuh"
#include "common/ptx/shared.cuh"
#include "common/ptx/tma.cuh"
#include "common/ptx/wgmma.cuh"
#include "common/tensor_map.cuh"
#include "matmul/hopper/tf32.cuh"
#include "matmul/split_k.cuh"

namespace cookbook::matmul {

using ptx::Into;
using ptx::Major;

// Tiles are made of panels: 64 rows, each one swizzle long. A 16-bit panel is square, and is
// copied the same way whichever of its axes is k, so a transposed operand costs nothing.
constexpr int kPanel = 64;
constexpr int kPanelBytes = kPanel * kSwizzleBytes;

struct Config {
  using Element = ELEMENT;
  static constexpr Major kA = A_TRANSPOSED ? Major::kMN : Major::kK;
  static constexpr Major kB = B_TRANSPOSED ? Major::kK : Major::kMN;
  static constexpr int kTileM = TILE_M, kTileN = TILE_N, kStages = STAGES;
  static constexpr int kWarpgroups = kTileM / kPanel;  // that multiply: one for each panel of A
};
using Element = Config::Element;
using Sums = float[Config::kTileN / 2];

constexpr bool kIsTf32 = sizeof(Element) == 4;
static_assert(!kIsTf32 || (Config::kA == Major::kK && Config::kB == Major::kK));

constexpr int kTileK = kSwizzleBytes / sizeof(Element);
constexpr int kABytes = Config::kTileM / kPanel * kPanelBytes;
constexpr int kStageBytes = kABytes + Config::kTileN / kPanel * kPanelBytes;

// A and B arrive as they lie in memory: a transposed one has its axes swapped.
struct Operands {
  CUtensorMap a, b;
  Matrix<Element> c;
  Splits splits;  // of the steps along k

  explicit Operands(const Call& call)
      : a((kIsTf32 ? tf32_tile_map : tile_map)(call.inputs[0], kPanel)),
        b((kIsTf32 ? tf32_tile_map : tile_map)(call.inputs[1], kPanel)),
        c(call.outputs[0]),
        splits(call, ceil_div(call.inputs[0].size[Config::kA == Major::kK], kTileK)) {}
};

// The blocks of a cluster that need the same tile. Each fetches a share of it for them all.
struct Sharers {
  int count = 1;
  int mine = 0;
  uint16_t ranks = 0;
};

template <Major kMajor, int kExtent>
__device__ __forceinline__ void load_panels(uint32_t to, const CUtensorMap& map, uint32_t barrier,
                                            int first, int step, Sharers sharers) {
  const int share = kExtent / kPanel / sharers.count;
#pragma unroll
  for (int i = 0; i < share; ++i) {
    const int panel = sharers.mine * share + i;
    const int k = step * kTileK, mn = first + panel * kPanel;
    const int x = kMajor == Major::kK ? k : mn, y = kMajor == Major::kK ? mn : k;
    if (sharers.count > 1) {
      ptx::tma_load_multicast(to + panel * kPanelBytes, map, barrier, x, y, 0, 0, sharers.ranks);
    } else {
      ptx::tma_load(to + panel * kPanelBytes, map, barrier, x, y, 0, 0);
    }
  }
}

// Called by one thread. `full` completes when the whole stage has arrived.
__device__ __forceinline__ void load_stage(uint32_t stage, uint32_t full, const Operands& operands,
                                           Tile tile, int step, Sharers of_a = {},
                                           Sharers of_b = {}) {
  ptx::barrier_expect_bytes(full, kStageBytes);
  load_panels<Config::kA, Config::kTileM>(stage, operands.a, full, tile.row, step, of_a);
  load_panels<Config::kB, Config::kTileN>(stage + kABytes, operands.b, full, tile.column, step,
                                          of_b);
}

template <Into kInto, class T = Element, int kCount>
__device__ __forceinline__ void multiply_slice(float (&sums)[kCount], uint64_t a, uint64_t b) {
  if constexpr (sizeof(T) == 4) {
    wgmma_tf32<kInto>(sums, a, b);
  } else {
    ptx::wgmma<T, kInto, Config::kB, Config::kA>(sums, a, b);
  }
}

// Starts a warpgroup's product, as one group. The stage and the sums are busy until it is awaited.
template <Into kInto>
__device__ __forceinline__ void multiply_stage(Sums& sums, uint32_t stage, int warpgroup) {
  constexpr int kSlices = 4, kDepth = kTileK / kSlices;  // a slice is one wgmma
  constexpr int kAStep = kDepth * (Config::kA == Major::kK ? sizeof(Element) : kSwizzleBytes);
  constexpr int kBStep = kDepth * (Config::kB == Major::kK ? sizeof(Element) : kSwizzleBytes);
  const uint64_t a = ptx::tile_descriptor(stage + warpgroup * kPanelBytes);
  const uint64_t b =
      ptx::tile_descriptor(stage + kABytes, Config::kB == Major::kMN ? kPanelBytes : 16);
  ptx::wgmma_fence();
  multiply_slice<kInto>(sums, a, b);
#pragma unroll
  for (int i = 1; i < kSlices; ++i) {
    multiply_slice<Into::kAccumulate>(sums, ptx::advance(a, i * kAStep),
                                      ptx::advance(b, i * kBStep));
  }
  ptx::wgmma_commit();
}

// Writes a warp's 16 rows straight from its registers, two elements a lane.
template <class T>
__device__ __forceinline__ void store_directly(const Sums& sums, const Matrix<T>& c, Tile tile,
                                               int warp) {
  const int lane = threadIdx.x % 32;
  const int row = tile.row + 16 * warp + lane / 4;
#pragma unroll
  for (int j = 0; j < Config::kTileN / 8; ++j) {
    const int column = tile.column + 8 * j + lane % 4 * 2;
    c.store_pair(row, column, sums[4 * j], sums[4 * j + 1]);
    c.store_pair(row + 8, column, sums[4 * j + 2], sums[4 * j + 3]);
  }
}

}  // namespace cookbook::matmul
