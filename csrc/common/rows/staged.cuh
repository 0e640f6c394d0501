// Short rows that are not whole vectors. Cut into vectors one by one, they would be mostly ends.
// But eight rows that lie together are whole vectors. So a block copies its rows to shared memory
// as one run, changes them there an element at a time, and copies the run out again.
#pragma once

#include "common/ptx/async_copy.cuh"
#include "common/rows/rows.cuh"
#include "common/rows/team.cuh"

namespace cookbook::rows {

// Half a warp, which takes a row's elements in turn.
struct StagedTeam {
  static constexpr int kSize = 16, kInBlock = 8, kBlockThreads = kSize * kInBlock;
  static constexpr int kFullSlots = 8;  // which the shortest row fills

  __device__ __forceinline__ static int column(int slot) { return threadIdx.x + slot * kSize; }
  __device__ __forceinline__ static bool has(int slot, int width) {
    return slot < kFullSlots || column(slot) < width;
  }

  template <class T>
  __device__ __forceinline__ T sum(T value) const {
    return reduce_in_warp(value, Add{}, kSize);
  }
  __device__ __forceinline__ float max(float value) const {
    return reduce_in_warp(value, Max{}, kSize);
  }
};

template <class T>
struct Staged {
  // With fewer, a block's own set-up shows. With more, too few blocks fit an SM.
  static constexpr int kBlockRows = 32;

  const T* from;
  T* to;
  int count, width;

  // Calls `change(values)` on a thread's elements of each row, with `fill` past the row's end.
  template <int kSlots, class Change>
  __device__ __forceinline__ void change_rows(float fill, Change change) const {
    constexpr int kLanes = kLanesOf<T>, kStep = StagedTeam::kBlockThreads * kLanes;
    extern __shared__ uint4 staged_memory[];
    T* run = reinterpret_cast<T*>(staged_memory);
    const int first = blockIdx.x * kBlockRows, rows = min(kBlockRows, count - first);
    const int64_t start = int64_t{first} * width;
    const int thread = threadIdx.y * StagedTeam::kSize + threadIdx.x;
    // Only the last block's run may end within a vector.
    const int length = rows * width, whole = length / kLanes * kLanes, odd = whole + thread;

#pragma unroll 1
    for (int at = thread * kLanes; at < whole; at += kStep) {
      ptx::copy_16_bytes_async(ptx::shared_address(run + at), from + start + at, true);
    }
    ptx::commit_copies();
    if (odd < length) run[odd] = from[start + odd];
    ptx::wait_for_copies<0>();
    __syncthreads();

    // The last block goes on past its rows, since a warp's two teams shuffle together.
#pragma unroll 1
    for (int done = 0; done < rows; done += StagedTeam::kInBlock) {
      T* row = run + (done + threadIdx.y) * width + threadIdx.x;
      float values[kSlots];
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        values[slot] = StagedTeam::has(slot, width) ? float(row[slot * StagedTeam::kSize]) : fill;
      }
      change(values);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (StagedTeam::has(slot, width)) row[slot * StagedTeam::kSize] = T(values[slot]);
      }
    }
    __syncthreads();

#pragma unroll 1
    for (int at = thread * kLanes; at < whole; at += kStep) {
      *reinterpret_cast<uint4*>(to + start + at) = *reinterpret_cast<const uint4*>(run + at);
    }
    if (odd < length) to[start + odd] = run[odd];
  }
};

// If these are rows to stage, calls `run(slots, shape, staged)` with the first of the choices that
// holds a row, and returns true.
template <int... kChoices, class T, class Run>
bool try_staged(const Rows<const T>& input, const Rows<T>& output, Run run) {
  const int slots = ceil_div(input.width, StagedTeam::kSize), block_rows = Staged<T>::kBlockRows;
  if (input.width % kLanesOf<T> == 0 || slots <= StagedTeam::kFullSlots) return false;
  if (!input.is_one_run() || !output.is_one_run()) return false;
  const Launch shape{.grid = unsigned(ceil_div(input.count, block_rows)),
                     .block = {StagedTeam::kSize, StagedTeam::kInBlock},
                     .shared_bytes = int(block_rows * input.width * sizeof(T))};
  const Staged<T> staged{input.data, output.data, input.count, input.width};
  const auto run_with = [&](auto choice) {
    if (slots <= choice) run(choice, shape, staged);
    return slots <= choice;
  };
  return (run_with(std::integral_constant<int, kChoices>{}) || ...);
}

}  // namespace cookbook::rows
