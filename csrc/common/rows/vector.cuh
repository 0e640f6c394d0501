// A few neighbouring elements of a row, moved 16 bytes at a time wherever their address allows.
#pragma once

#include "common/element.cuh"

namespace cookbook::rows {

constexpr int kVectorBytes = 16;
template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

// Kept as whole words, so that two 16-bit elements share a register. Lanes are read as floats.
template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes < kVectorBytes ? sizeof(T) * kLanes : kVectorBytes) Vector {
  static constexpr int kWords = sizeof(T) * kLanes / 4;
  uint32_t word[kWords];

  __device__ __forceinline__ float operator[](int lane) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(word[lane]);
    } else {
      const float2 pair = unpack<T>(word[lane / 2]);
      return lane % 2 ? pair.y : pair.x;
    }
  }

  // Rounds `value(lane)` into each lane.
  template <class Function>
  __device__ __forceinline__ static Vector of(Function value) {
    Vector vector;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      if constexpr (sizeof(T) == 4) {
        vector.word[i] = __float_as_uint(value(i));
      } else {
        const float low = value(2 * i);
        vector.word[i] = pack<T>(low, value(2 * i + 1));
      }
    }
    return vector;
  }
};

// One comparison, since a negative column is a large unsigned number.
__device__ __forceinline__ bool is_inside(int column, int width) {
  return unsigned(column) < unsigned(width);
}

template <int kLanes, class T>
__device__ __forceinline__ bool is_whole(const T* row, int column, int width) {
  return column >= 0 && column + kLanes <= width &&
         reinterpret_cast<uintptr_t>(row + column) % alignof(Vector<T, kLanes>) == 0;
}

// The elements from `column` on, with `fill` for those outside the row. A vector that hangs over
// an end of the row, or is not aligned, is read an element at a time. kAligned promises that there
// is none such: each is aligned, and wholly inside or wholly outside.
template <int kLanes, bool kAligned, class T>
__device__ __forceinline__ Vector<T, kLanes> load(const T* row, int column, int width, float fill) {
  using Result = Vector<T, kLanes>;
  Result vector = Result::of([&](int) { return fill; });
  if (kAligned ? column < width : is_whole<kLanes>(row, column, width)) {
    vector = *reinterpret_cast<const Result*>(row + column);
  } else if (!kAligned && column < width) {
    vector = Result::of([&](int lane) {
      return is_inside(column + lane, width) ? float(row[column + lane]) : fill;
    });
  }
  return vector;
}

// Writes only the lanes that lie inside the row.
template <bool kAligned, class T, int kLanes>
__device__ __forceinline__ void store(T* row, int column, int width, Vector<T, kLanes> vector) {
  if (kAligned ? column < width : is_whole<kLanes>(row, column, width)) {
    *reinterpret_cast<Vector<T, kLanes>*>(row + column) = vector;
  } else if (!kAligned && column < width) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (is_inside(column + lane, width)) row[column + lane] = T(vector[lane]);
    }
  }
}

}  // namespace cookbook::rows
