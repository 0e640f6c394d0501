// The few elements of a row that one thread takes, in a kernel that reduces nothing.
//
// Where all rows are whole, aligned vectors, they are one vector. Otherwise each element needs an
// access of its own, and they lie far apart, so that a warp still reads neighbours together.
//
//     aligned   0 0 0 0 1 1 1 1 2 2 2 2        which thread takes each element
//     ragged    0 1 2 0 1 2 0 1 2 0 1
#pragma once

#include "common/launch.cuh"
#include "common/rows/vector.cuh"

namespace cookbook::rows {

template <int kLanes, bool kAligned, class Index>
struct Part {
  Index number, width;  // of this part among the row's, and of the row

  __device__ Index column(int lane) const { return number + lane * ceil_div(width, kLanes); }

  template <class T>
  __device__ __forceinline__ Vector<T, kLanes> load(const T* row) const {
    if constexpr (kAligned) return reinterpret_cast<const Vector<T, kLanes>*>(row)[number];
    return Vector<T, kLanes>::of(
        [&](int lane) { return float(row[min(column(lane), width - 1)]); });
  }

  // Rounds and writes `value(lane)` for each lane.
  template <class T, class Function>
  __device__ __forceinline__ void store(T* row, Function value) const {
    if constexpr (kAligned) {
      reinterpret_cast<Vector<T, kLanes>*>(row)[number] = Vector<T, kLanes>::of(value);
    } else {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        if (column(lane) < width) row[column(lane)] = T(value(lane));
      }
    }
  }
};

}  // namespace cookbook::rows
