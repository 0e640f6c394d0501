// The decoding kernel's switches, and the shape of a block that follows from them.
#pragma once

#include <algorithm>

#include "common/element.cuh"

namespace cookbook::decode {

using Element = ELEMENT;

constexpr int kHeadDim = HEAD_DIM;  // smaller heads are padded with zeros on the way in
constexpr int kRows = ROWS;         // of a block; a row is one query of one head
constexpr bool kMasked = MASKED;    // by a tensor
// For 64 rows on Hopper, where mma.sync would be slower than the memory.
constexpr bool kWgmma = WGMMA;

// Several blocks share a row's keys, and their partial softmaxes are merged afterwards.
constexpr bool kSplitsKeys = SPLIT_KEYS;
// Tiles that shared memory holds. One is multiplied while the others are on their way.
constexpr int kStages = STAGES;
// Hopper only. A row's blocks form a cluster, and merge through each other's shared memory.
constexpr bool kMergesInCluster = CLUSTER_MERGE;
// Hopper only. Each kernel is launched while the one before it runs, and waits on the SM.
constexpr bool kLaunchesEarly = EARLY_LAUNCH;
// Hopper only. Keys that no other block will read are the first to leave the L2 cache.
constexpr bool kEvictsFirst = EVICT_FIRST;

constexpr int kLanes = 32, kWarps = 4, kThreads = kWarps * kLanes;
constexpr unsigned kAllLanes = ~0u;

constexpr int kChunkBytes = 16, kChunkElements = kChunkBytes / sizeof(Element);
constexpr int kRowBytes = kHeadDim * sizeof(Element);
constexpr int kTileBytes = 16 * 1024, kTileKeys = kTileBytes / kRowBytes;
constexpr int kStageBytes = 2 * kTileBytes;  // K, then V

// mma.sync multiplies 16 rows by 16 keys at the least. Warps take different rows as far as there
// are any, and beyond that different keys of each tile.
constexpr int kMma = 16;
constexpr int kRowWarps = kRows / kMma, kKeyWarps = kWarps / kRowWarps;
constexpr int kWarpKeys = kTileKeys / kKeyWarps;
static_assert(kWarpKeys % kMma == 0 && (!kWgmma || kKeyWarps == 1));

// A page holds a multiple of this many keys, so an aligned run of them never leaves its page.
constexpr int kPageStep = 16;

// Beside an output of 128 registers, Q has to wait in shared memory.
constexpr bool kQueryInRegisters = kHeadDim <= 128;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kLanes; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kLanes; }

// A tile is cut into panels of 64 columns, as wgmma reads them.
constexpr int kPanelChunks = 8, kPanelColumns = kPanelChunks * kChunkElements;
constexpr int kPanelRowBytes = kPanelChunks * kChunkBytes;
constexpr int kPanelBytes = kTileKeys * kPanelRowBytes;

// Where a 16-byte chunk lies in a tile. The swizzle spreads a column over all the banks.
__device__ __forceinline__ uint32_t tile_offset(unsigned key, unsigned chunk) {
  return chunk / kPanelChunks * kPanelBytes + key * kPanelRowBytes +
         (chunk ^ key) % kPanelChunks * kChunkBytes;
}

}  // namespace cookbook::decode
