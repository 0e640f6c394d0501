// Reading the cache into shared memory, and appending to it.
//
// A key outside the block's range is never read: its place in the tile is filled with zeros, since
// even a weight of 0 would not cancel a NaN. So is a key whose page number is out of range. New
// keys are read from where the caller has them, so no block waits for another to append them.
#pragma once

#include "attention-decode/job.cuh"
#include "common/ptx/async_copy.cuh"
#include "common/ptx/hinted_copy.cuh"

namespace cookbook::decode {

// Where one key and its value lie. Null if nowhere.
struct Slot {
  Element *key = nullptr, *value = nullptr;

  // `position` must be below the capacity.
  __device__ static Slot in_cache(const Arguments& a, const Job& job, int position) {
    int page = job.own_page, row = position;
    if (a.table.data) {
      page = a.table.at(job.sequence, a.page_keys.quotient(position));
      row = a.page_keys.remainder(position);
    }
    if (unsigned(page) >= a.pages) return {};
    return {a.key.at(page, job.kv_head, row), a.value.at(page, job.kv_head, row)};
  }

  __device__ static Slot of_new(const Arguments& a, const Job& job, int index) {
    return {a.new_key.at(job.sequence, job.kv_head, index),
            a.new_value.at(job.sequence, job.kv_head, index)};
  }

  __device__ Slot from_lane(int lane) const {
    const auto theirs = [&](Element* row) {
      return reinterpret_cast<Element*>(__shfl_sync(kAllLanes, uintptr_t(row), lane));
    };
    return {theirs(key), theirs(value)};
  }
};

// Each warp copies a quarter of every tile, in runs of neighbouring keys that share a page.
class Loader {
 public:
  __device__ Loader(const Arguments& a, const Job& job) : a_(a), job_(job) { look_ahead(0); }

  // Starts the copies of a tile, if the job has it, as one group. Tiles must come in order.
  __device__ __forceinline__ void start(unsigned tile, uint32_t stage) {
    if (tile < job_.tiles) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Slot slot = ahead_.from_lane(tile % kTilesAhead * kRuns + run);
        if (slot.key) {
          copy_run(slot, run, stage);
        } else {
          copy_edge(tile, run, stage);
        }
      }
      if ((tile + 1) % kTilesAhead == 0) look_ahead(tile + 1);
    }
    ptx::commit_copies();
  }

 private:
  static constexpr int kKeys = kTileKeys / kWarps;
  static constexpr int kRunKeys = std::min(kKeys, kPageStep), kRuns = kKeys / kRunKeys;
  static constexpr int kTilesAhead = kLanes / kRuns;
  static constexpr int kKeysAtOnce = kLanes / kPanelChunks;

  __device__ static int key_in_tile(int run) { return warp_index() * kKeys + run * kRunKeys; }
  __device__ static int own_key() { return lane_index() / kPanelChunks; }
  __device__ static int own_chunk() { return lane_index() % kPanelChunks; }

  __device__ int position_of(int tile, int run) const {
    return job_.first_key + tile * kTileKeys + key_in_tile(run);
  }

  // Each lane finds one of the next 32 runs, so that a copy seldom waits for the table. A run that
  // does not lie whole in the cache, and in the block's range, gets no slot.
  __device__ void look_ahead(int tile) {
    const int first = position_of(tile + lane_index() / kRuns, lane_index() % kRuns);
    const bool is_whole =
        first >= job_.keys.begin && first + kRunKeys <= min(job_.keys.end, job_.cached);
    ahead_ = is_whole ? Slot::in_cache(a_, job_, first) : Slot{};
  }

  // The lane's chunk of each panel.
  __device__ __forceinline__ void copy_row(const Element* row, bool exists, uint32_t to) const {
#pragma unroll
    for (int panel = 0; panel < kHeadDim / kPanelColumns; ++panel) {
      const int column = own_chunk() * kChunkElements + panel * kPanelColumns;
      const bool is_read = exists && column < a_.dim;
      if constexpr (kEvictsFirst) {
        ptx::copy_16_bytes_async(to + panel * kPanelBytes, row + column, is_read, a_.eviction);
      } else {
        ptx::copy_16_bytes_async(to + panel * kPanelBytes, row + column, is_read);
      }
    }
  }

  __device__ __forceinline__ void copy_run(Slot slot, int run, uint32_t stage) const {
    const auto copy_rows = [&](const Element* row, int64_t stride, uint32_t tile) {
      row += own_key() * stride;
      tile += key_in_tile(run) * kPanelRowBytes;
#pragma unroll
      for (int i = 0; i < kRunKeys; i += kKeysAtOnce, row += kKeysAtOnce * stride) {
        copy_row(row, true, tile + tile_offset(own_key() + i, own_chunk()));
      }
    };
    copy_rows(slot.key, a_.key.row_stride, stage);
    copy_rows(slot.value, a_.value.row_stride, stage + kTileBytes);
  }

  __device__ __forceinline__ void copy_edge(int tile, int run, uint32_t stage) const {
#pragma unroll 1
    for (int i = own_key(); i < kRunKeys; i += kKeysAtOnce) {
      const int position = position_of(tile, run) + i;
      Slot slot;
      if (job_.keys.holds(position)) {
        slot = position < job_.cached ? Slot::in_cache(a_, job_, position)
                                      : Slot::of_new(a_, job_, position - job_.cached);
      }
      const uint32_t to = stage + tile_offset(key_in_tile(run) + i, own_chunk());
      copy_row(slot.key, slot.key, to);
      copy_row(slot.value, slot.key, to + kTileBytes);
    }
  }

  const Arguments& a_;
  const Job& job_;
  Slot ahead_;
};

// The blocks of a key head share out its new keys. One that has no slot is not stored.
__device__ __forceinline__ void append(const Arguments& a, const Job& job) {
  constexpr int kRowChunks = kHeadDim / kChunkElements, kKeysAtOnce = kThreads / kRowChunks;
  const int column = threadIdx.x % kRowChunks * kChunkElements;
  const int fitting = column < a.dim ? min(a.new_keys, a.capacity - job.cached) : 0;
  const int block = job.split * a.row_tiles + job.row_tile, blocks = a.splits * a.row_tiles;
  const auto chunk = [&](Element* row) { return reinterpret_cast<uint4*>(row + column); };
#pragma unroll 1
  for (int i = block * kKeysAtOnce + threadIdx.x / kRowChunks; i < fitting;
       i += blocks * kKeysAtOnce) {
    const Slot from = Slot::of_new(a, job, i);
    const uint4 key = *chunk(from.key), value = *chunk(from.value);
    if (const Slot to = Slot::in_cache(a, job, job.cached + i); to.key) {
      *chunk(to.key) = key;
      *chunk(to.value) = value;
    }
  }
}

}  // namespace cookbook::decode
