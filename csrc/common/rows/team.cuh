// The threads that share a row, and their reduction: shuffles within a warp, shared memory between
// warps, and messages between the blocks of a cluster.
//
// A team is blockDim.x threads: a power of two up to 32, or any number of warps. A block holds
// blockDim.y teams, and is whole warps. With kClusters, a team is a whole cluster of blocks with
// blockDim.y = 1; a launch without clusters then works too. The size is a run-time value, so one
// compiled kernel serves every width.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/launch.cuh"
#include "common/ptx/barrier.cuh"
#include "common/ptx/remote.cuh"
#include "common/ptx/shared.cuh"
#include "common/rows/combine.cuh"

namespace cookbook::rows {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr int kMostBlocks = 8;  // in a cluster, without an opt-in

template <class T>
struct Words {
  static constexpr int kCount = sizeof(T) / 4;
  uint32_t word[kCount];

  __device__ __forceinline__ explicit Words(const T& value) { memcpy(word, &value, sizeof(T)); }
};

// Every group of `lanes` neighbours gets its own result. The whole warp must call it.
template <class T, class Combine>
__device__ __forceinline__ T reduce_in_warp(T value, Combine combine, int lanes = kWarp) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= lanes) break;
    Words<T> words(value);
#pragma unroll
    for (uint32_t& word : words.word) word = __shfl_xor_sync(~0u, word, distance);
    T other;
    memcpy(&other, words.word, sizeof(T));
    value = combine(value, other);
  }
  return value;
}

// Make one for each kernel, before any thread leaves. With kClusters it must reduce at least once.
template <bool kClusters = false>
class Team {
 public:
  __device__ __forceinline__ Team() {
    if constexpr (kClusters) {
      if (blocks() == 1) return;
      if (threadIdx.x == 0) {
        for (int side = 0; side < 2; ++side) ptx::barrier_init(arrivals(side), 1);
        ptx::fence_barrier_init();
      }
      ptx::cluster_arrive_relaxed();
    }
  }

  __device__ __forceinline__ int rank() const { return block() * blockDim.x + threadIdx.x; }
  __device__ __forceinline__ int size() const { return blocks() * blockDim.x; }

  // Numbers the grid's teams. Where each has one row, this is the row.
  __device__ __forceinline__ unsigned index() const {
    if constexpr (kClusters) return ptx::cluster_index() * blockDim.y + threadIdx.y;
    return blockIdx.x * blockDim.y + threadIdx.y;
  }

  // Combines a value of up to 16 bytes from each thread, in a fixed order, and gives all of them
  // the result. Every thread of the block must call it. `nothing` must change no value.
  template <class T, class Combine>
  __device__ __forceinline__ T reduce(T value, Combine combine, T nothing = T{}) {
    static_assert(sizeof(T) % 4 == 0 && sizeof(T) <= sizeof(Slot));
    value = reduce_in_warp(value, combine, blockDim.x);
    if (blockDim.x <= kWarp && blocks() == 1) return value;

    // Reductions use the two sides in turn. A warp can be only one barrier ahead of the slowest,
    // so it never overwrites what that one has still to read.
    const int side = round_ % 2, warps = blockDim.x / kWarp;
    Slot* from_warps = scratch().from_warps[side] + threadIdx.y * warps;
    if (threadIdx.x % kWarp == 0) memcpy(from_warps + threadIdx.x / kWarp, &value, sizeof(T));
    __syncthreads();
    value = gather(from_warps, warps, combine, nothing);
    if constexpr (kClusters) {
      if (blocks() > 1) value = gather(exchange(value), blocks(), combine, nothing);
    }
    ++round_;
    return value;
  }

  __device__ __forceinline__ float sum(float value) { return reduce(value, Add{}); }
  __device__ __forceinline__ float2 sum(float2 values) { return reduce(values, Add{}); }
  __device__ __forceinline__ float max(float value) { return reduce(value, Max{}, -INFINITY); }
  __device__ __forceinline__ MaxAndSum merge(MaxAndSum part) { return reduce(part, Merge{}); }

 private:
  using Slot = uint4;

  struct Scratch {
    Slot from_warps[2][kMostThreads / kWarp];
    Slot from_blocks[2][kMostBlocks];
    uint64_t arrivals[2];  // mbarriers, which count the bytes that reach from_blocks
  };

  __device__ __forceinline__ static Scratch& scratch() {
    __shared__ Scratch memory;
    return memory;
  }

  __device__ __forceinline__ static uint32_t arrivals(int side) {
    return ptx::shared_address(&scratch().arrivals[side]);
  }

  __device__ __forceinline__ static int blocks() {
    if constexpr (kClusters) return ptx::cluster_blocks();
    return 1;
  }

  __device__ __forceinline__ static int block() {
    if constexpr (kClusters) return ptx::rank_in_cluster();
    return 0;
  }

  // Every warp combines the parts for itself, which saves a second barrier.
  template <class T, class Combine>
  __device__ __forceinline__ static T gather(const Slot* parts, int count, Combine combine,
                                             T value) {
    const int lanes = 1 << (32 - __clz(count - 1)), part = threadIdx.x & (lanes - 1);
    if (part < count) {
      const Slot slot = parts[part];
      memcpy(&value, &slot, sizeof(T));
    }
    return reduce_in_warp(value, combine, lanes);
  }

  // Each block sends its value to all, and waits for theirs. None reads another's memory, so none
  // has to outlive the others.
  template <class T>
  __device__ __forceinline__ const Slot* exchange(T value) const {
    const int side = round_ % 2;
    if (round_ == 0) ptx::cluster_wait();  // until every block has started, and has its barriers
    if (threadIdx.x == 0) ptx::barrier_expect_bytes(arrivals(side), blocks() * sizeof(T));
    if (threadIdx.x < blocks()) {
      const uint32_t to = ptx::shared_address(&scratch().from_blocks[side][block()]);
      const Words<T> words(value);
#pragma unroll
      for (int i = 0; i < words.kCount; ++i) {
        ptx::send_word(to + 4 * i, words.word[i], arrivals(side), threadIdx.x);
      }
    }
    ptx::barrier_wait(arrivals(side), round_ / 2 % 2);
    return scratch().from_blocks[side];
  }

  unsigned round_ = 0;
};

struct TeamLimits {
  int threads = kMostThreads;  // of a block
  int blocks = 1;              // of a cluster
  int split_above = 256;       // threads; a larger team is spread over more blocks, if it may be
  int fill_to = 128;           // threads; smaller teams share a block. A multiple of a warp.
};

// A launch with one team for each row, of at least `threads` threads where the limits allow.
inline Launch teams_for(int rows, int threads, const TeamLimits& limits = {}) {
  const unsigned blocks = std::clamp(ceil_div(threads, limits.split_above), 1, limits.blocks);
  const unsigned wanted = std::clamp<int>(ceil_div(threads, blocks), 1, limits.threads);
  const unsigned x = wanted <= kWarp ? std::bit_ceil(wanted) : ceil_div(wanted, kWarp) * kWarp;
  const unsigned y = blocks > 1 ? 1 : std::max(1u, limits.fill_to / x);
  return {.grid = ceil_div(unsigned(rows), y) * blocks, .block = {x, y}, .cluster = blocks};
}

}  // namespace cookbook::rows
