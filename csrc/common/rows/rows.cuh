// A tensor as rows: its last axis is a row, and the others, with any strides, number the rows.
#pragma once

#include <type_traits>

#include "common/launch.cuh"
#include "common/rows/vector.cuh"

namespace cookbook::rows {

// Enough for [batch, heads, tokens] in any order. ops/rows.py copies a tensor that needs more.
constexpr int kMostAxes = 3;

// Made on the host, and passed to a kernel by value.
template <class T>
struct Rows {
  T* data = nullptr;  // null for an optional tensor that is absent
  int count = 0;
  int width = 0;
  int axes = 0;
  unsigned size[kMostAxes] = {};  // innermost first
  int64_t stride[kMostAxes] = {};

  explicit Rows(const Tensor& tensor) {
    if (!tensor.present()) return;
    const int last = tensor.rank - 1;
    data = tensor.as<T>();
    count = 1;
    width = last < 0 ? 1 : tensor.size[last];
    require(width <= 1 || tensor.stride[last] == 1, "a row's elements must be neighbours");
    for (int axis = last - 1; axis >= 0; --axis) {
      count *= tensor.size[axis];
      if (tensor.size[axis] == 1) continue;
      if (axes > 0 && tensor.stride[axis] == size[axes - 1] * stride[axes - 1]) {
        size[axes - 1] *= tensor.size[axis];
      } else {
        require(axes < kMostAxes, "the rows have too many strides");
        size[axes] = tensor.size[axis];
        stride[axes++] = tensor.stride[axis];
      }
    }
  }

  // Whether every row is made of whole, aligned vectors. True for an absent tensor.
  bool is_aligned(int lanes) const {
    const int64_t bytes = std::min<int64_t>(kVectorBytes, lanes * sizeof(T));
    uintptr_t starts = reinterpret_cast<uintptr_t>(data);
    for (int axis = 0; axis < axes; ++axis) starts |= stride[axis] * sizeof(T);
    return starts % bytes == 0 && width % lanes == 0;
  }

  // Whether the rows follow each other without gaps, from a vector's boundary on.
  bool is_one_run() const {
    const bool is_dense = axes == 0 || (axes == 1 && stride[0] == width);
    return is_dense && reinterpret_cast<uintptr_t>(data) % kVectorBytes == 0;
  }

  // The row's first element. The offset has 64 bits: a tensor may pass 2^31 elements.
  __device__ __forceinline__ T* operator[](unsigned row) const {
    if (axes <= 1) return data + row * stride[0];
    const unsigned outer = row / size[0];
    T* inner = data + row % size[0] * stride[0];
    if (axes == 2) return inner + outer * stride[1];
    return inner + outer % size[1] * stride[1] + outer / size[1] * stride[2];
  }

  // 0 for a row past the last, whose team must still join the block's reductions.
  __device__ __forceinline__ int width_of(unsigned row) const { return row < count ? width : 0; }
};

// Calls `function(std::true_type{})` or `function(std::false_type{})`, so that a run-time fact
// picks one of two compiled kernels.
template <class Function>
void with_constant(bool fact, Function function) {
  fact ? function(std::true_type{}) : function(std::false_type{});
}

}  // namespace cookbook::rows
