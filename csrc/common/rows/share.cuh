// One thread's share of a row, and the registers that hold it.
//
// The row is cut into vectors at the 16-byte boundaries of memory, which are dealt to the team's
// threads in turn. So a warp's loads are neighbours, and only the first and last vector of a row
// can be partial. With four threads, and a row that starts three elements past a boundary:
//
//   column  -3        5        13       21       29       37       45
//            |...xxxxx|xxxxxxxx|xxxxxxxx|xxxxxxxx|xxxxxxxx|xx......|
//   thread       0        1        2        3        0        1
//   slot         0        0        0        0        1        1
#pragma once

#include "common/rows/vector.cuh"

namespace cookbook::rows {

// Index it only in unrolled loops, or it moves from registers to local memory.
template <class T, int kLanes, int kSlots>
struct Held {
  Vector<T, kLanes> slot[kSlots];

  __device__ __forceinline__ float operator()(int at, int lane) const { return slot[at][lane]; }

  // Call it between passes. The compiler would otherwise keep each lane that it has widened to a
  // float, in twice the registers. The grid must have no third axis.
  __device__ __forceinline__ void keep_packed() {
    if constexpr (sizeof(T) == 4) return;
    uint32_t zero = gridDim.z - 1;  // which the compiler cannot know
    asm volatile("" : "+r"(zero));
#pragma unroll
    for (auto& vector : slot) {
#pragma unroll
      for (uint32_t& word : vector.word) word ^= zero;
    }
  }
};

// A row too long for the team's slots is walked in pieces: `for (; share.remains(); share.next())`.
// Threads leave that loop at different times, so reduce after it.
template <int kLanes, int kSlots, bool kAligned>
struct Share {
  int first;  // the column of slot 0; negative in a row's partial first vector
  int step;
  int width;

  // The cuts follow the address of `anchor`. Other rows, of any type, are cut at the same columns.
  template <class Team, class T>
  __device__ __forceinline__ Share(const Team& team, const T* anchor, int width)
      : first(team.rank() * kLanes), step(team.size() * kLanes), width(width) {
    if constexpr (!kAligned) first -= reinterpret_cast<uintptr_t>(anchor) / sizeof(T) % kLanes;
  }

  __device__ __forceinline__ bool remains() const { return first < width; }
  __device__ __forceinline__ void next() { first += kSlots * step; }
  __device__ __forceinline__ void previous() { first -= kSlots * step; }
  __device__ __forceinline__ bool is_last() const { return first + kSlots * step >= width; }
  __device__ __forceinline__ bool is_first() const { return first < step; }

  __device__ __forceinline__ int column(int slot, int lane = 0) const {
    return first + slot * step + lane;
  }

  // Whether the lane is an element of the row, and not filling.
  __device__ __forceinline__ bool has(int slot, int lane) const {
    return is_inside(column(slot, kAligned ? 0 : lane), width);
  }

  template <class T>
  __device__ __forceinline__ Vector<T, kLanes> load_slot(const T* row, int slot,
                                                         float fill = 0) const {
    return rows::load<kLanes, kAligned>(row, column(slot), width, fill);
  }

  // All the loads are in flight before the first is needed.
  template <class T>
  __device__ __forceinline__ Held<T, kLanes, kSlots> load(const T* row, float fill = 0) const {
    Held<T, kLanes, kSlots> held;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) held.slot[slot] = load_slot(row, slot, fill);
    return held;
  }

  // Writes `value(lane)`.
  template <class T, class Function>
  __device__ __forceinline__ void store_slot(T* row, int slot, Function value) const {
    rows::store<kAligned>(row, column(slot), width, Vector<T, kLanes>::of(value));
  }

  // Writes `value(slot, lane)`.
  template <class T, class Function>
  __device__ __forceinline__ void store(T* row, Function value) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      store_slot(row, slot, [&](int lane) { return value(slot, lane); });
    }
  }

  // Calls `visit(slot, lane)` for every lane, filling included.
  template <class Function>
  __device__ __forceinline__ static void for_each(Function visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) visit(slot, lane);
    }
  }
};

// The most vectors that a row of this width is cut into.
inline int vectors_in(int width, int lanes, bool is_aligned) {
  return is_aligned ? width / lanes : (width + 2 * (lanes - 1)) / lanes;
}

}  // namespace cookbook::rows
