// The decoding kernel's switches, and the shape of a block that follows from them.
#pragma once

#include <algorithm>

#include "common/element.cuh"

namespace cookbook::decode {

using Element = ELEMENT;

constexpr int kHeadDim = HEAD_DIM;  // smaller heads are padded with zeros on the way in
constexpr int kRows = ROWS;         // of a block; a row is one query of one head
constexpr bool kMasked = MASKED;    // by a tensor
// Tiles that shared memory holds: one is multiplied while the others are on their way.
constexpr int kStages = STAGES;
// Each kernel is launched while the one before it still runs, and waits on the SM for its end.
constexpr bool kLaunchesEarly = EARLY_LAUNCH && std::min({__CUDA_ARCH_LIST__}) >= 900;

// Hopper's warpgroups do the products, for blocks with rows enough to be limited by them.
constexpr bool kWgmma = WGMMA;

constexpr int kLanes = 32, kWarps = kWgmma ? kRows / 16 : 4, kThreads = kWarps * kLanes;
constexpr unsigned kAllLanes = ~0u;

// mma.sync multiplies 16 rows by 16 keys at the least. Warps take different rows as far as there
// are any, and beyond that different keys of each tile.
constexpr int kMma = 16;
constexpr int kRowWarps = std::min(kRows / kMma, kWarps), kKeyWarps = kWarps / kRowWarps;
constexpr int kTileKeys = kHeadDim > 128 ? 32 : 64;
constexpr int kWarpRows = kRows / kRowWarps, kWarpKeys = kTileKeys / kKeyWarps;
constexpr int kRowBlocks = kWarpRows / kMma;
static_assert(kWarpKeys % kMma == 0 && kStages >= 2);

// A page holds a multiple of this many keys, so an aligned run of them never leaves its page.
constexpr int kPageStep = 16;

constexpr int kChunkBytes = 16, kChunkElements = kChunkBytes / sizeof(Element);
constexpr int kRowBytes = kHeadDim * sizeof(Element), kRowChunks = kRowBytes / kChunkBytes;
constexpr int kTileBytes = kTileKeys * kRowBytes;
constexpr int kStageBytes = 2 * kTileBytes;  // K, then V

// Beside an output of 128 registers, Q has to wait in shared memory.
constexpr bool kQueryInRegisters = kRowBlocks * kHeadDim <= 128;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kLanes; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kLanes; }

// A tile is cut into panels of 64 columns, as wgmma reads them.
constexpr int kPanelChunks = 8, kPanelRowBytes = kPanelChunks * kChunkBytes;
constexpr int kPanelBytes = kTileKeys * kPanelRowBytes;

// Where a 16-byte chunk lies in a tile. The swizzle spreads a column over all the banks.
__device__ __forceinline__ uint32_t tile_offset(unsigned key, unsigned chunk) {
  return chunk / kPanelChunks * kPanelBytes + key * kPanelRowBytes +
         (chunk ^ key) % kPanelChunks * kChunkBytes;
}

}  // namespace cookbook::decode
