// Reading the cache into shared memory, and appending to it.
//
// A key outside the block's run is never read: its place in the tile is filled with zeros, since
// even a weight of 0 would not cancel a NaN. So is a key whose page number is out of range. New
// keys are read from where the caller has them, so no block waits for another to append them.
#pragma once

#include "attention-decode/job.cuh"
#include "common/ptx/async_copy.cuh"
#include "common/ptx/streaming_copy.cuh"

namespace cookbook::decode {

struct Slot {
  int page, row;

  // `key` must be below the capacity.
  __device__ static Slot of(const Arguments& a, const Job& job, unsigned key) {
    if (!a.table.data) return {job.own_page, int(key)};
    return {a.table.at(job.sequence, key / a.page_keys), int(key % a.page_keys)};
  }
  __device__ bool exists(const Arguments& a) const { return unsigned(page) < a.pages; }
};

// Each warp copies a few neighbouring keys of every tile, which lie in one page, and their values.
class Loader {
 public:
  __device__ Loader(const Arguments& a, const Job& job) : a_(a), job_(job) { look_up_slots(0); }

  // Starts the copies of a tile, if the job has it, as one group. Tiles must come in order.
  __device__ __forceinline__ void start(int tile, uint32_t stage) {
    if (tile < job_.tiles) {
      const Slot slot{__shfl_sync(kAllLanes, ahead_.page, tile % kLanes),
                      __shfl_sync(kAllLanes, ahead_.row, tile % kLanes)};
      copy(first_key(tile), slot, stage);
      if (tile % kLanes == kLanes - 1) look_up_slots(tile + 1);
    }
    ptx::commit_copies();
  }

 private:
  static constexpr int kKeys = kTileKeys / kWarps;
  static constexpr int kKeysAtOnce = kLanes / kRowChunks;
  static_assert(kPageStep % kKeys == 0);

  __device__ int first_key(int tile) const {
    return job_.first_key + tile * kTileKeys + warp_index() * kKeys;
  }

  // Each lane looks up one of the next 32 tiles, so that a copy seldom waits for the table.
  __device__ void look_up_slots(int tile) {
    const int key = first_key(tile + lane_index());
    ahead_ = key < min(job_.keys.end, job_.cached) ? Slot::of(a_, job_, key) : Slot{-1, 0};
  }

  __device__ __forceinline__ void copy(int first, Slot slot, uint32_t stage) const {
    const int chunk = lane_index() % kRowChunks, column = chunk * kChunkElements;
    const int own = lane_index() / kRowChunks;
    const bool has_column = column < a_.dim;
    const Element* key = a_.key.at(slot.page, job_.kv_head, slot.row + own) + column;
    const Element* value = a_.value.at(slot.page, job_.kv_head, slot.row + own) + column;
    const auto copy_pair = [&](int i, const Element* k, const Element* v, bool is_read) {
      const uint32_t to = stage + tile_offset(warp_index() * kKeys + own + i, chunk);
      ptx::stream_16_bytes_async(to, k, is_read);
      ptx::stream_16_bytes_async(to + kTileBytes, v, is_read);
    };

    const Range in_cache{job_.keys.begin, min(job_.keys.end, job_.cached)};
    if (slot.exists(a_) && in_cache.holds(first) && in_cache.holds(first + kKeys - 1)) {
#pragma unroll
      for (int i = 0; i < kKeys; i += kKeysAtOnce) {
        copy_pair(i, key, value, has_column);
        key += kKeysAtOnce * a_.key.row_stride, value += kKeysAtOnce * a_.value.row_stride;
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < kKeys; i += kKeysAtOnce) {
      const int position = first + own + i, fresh = position - job_.cached;
      const bool is_read = has_column && job_.keys.holds(position);
      if (is_read && fresh >= 0) {
        copy_pair(i, a_.new_key.at(job_.sequence, job_.kv_head, fresh) + column,
                  a_.new_value.at(job_.sequence, job_.kv_head, fresh) + column, true);
      } else {
        copy_pair(i, key, value, is_read && slot.exists(a_));
      }
      key += kKeysAtOnce * a_.key.row_stride, value += kKeysAtOnce * a_.value.row_stride;
    }
  }

  const Arguments& a_;
  const Job& job_;
  Slot ahead_;
};

// The blocks of a key head share out its new keys. One that has no slot is not stored.
__device__ __forceinline__ void append(const Arguments& a, const Job& job) {
  constexpr int kKeysAtOnce = kThreads / kRowChunks;
  const int column = threadIdx.x % kRowChunks * kChunkElements;
  const int fitting = column < a.dim ? min(a.new_keys, a.capacity - job.cached) : 0;
  const int block = job.split * a.row_tiles + job.row_tile, blocks = a.splits * a.row_tiles;
  const auto chunk = [&](Element* row) { return reinterpret_cast<uint4*>(row + column); };
#pragma unroll 1
  for (int i = block * kKeysAtOnce + threadIdx.x / kRowChunks; i < fitting;
       i += blocks * kKeysAtOnce) {
    const uint4 key = *chunk(a.new_key.at(job.sequence, job.kv_head, i));
    const uint4 value = *chunk(a.new_value.at(job.sequence, job.kv_head, i));
    if (const Slot slot = Slot::of(a, job, job.cached + i); slot.exists(a)) {
      *chunk(a.key.at(slot.page, job.kv_head, slot.row)) = key;
      *chunk(a.value.at(slot.page, job.kv_head, slot.row)) = value;
    }
  }
}

}  // namespace cookbook::decode
