// One attention call, as the kernels below Hopper receive it.
#pragma once

#include <limits>

#include "attention/mask.cuh"
#include "common/element.cuh"

namespace cookbook::attention {

using Element = ELEMENT;

// A [batch, heads, rows, columns] tensor whose columns are contiguous. Strides are in elements.
struct Matrices {
  Element* data;
  int64_t batch_stride, head_stride, row_stride;

  explicit Matrices(const Tensor& tensor)
      : data(tensor.as<Element>()),
        batch_stride(tensor.stride[0]),
        head_stride(tensor.stride[1]),
        row_stride(tensor.stride[2]) {}

  __device__ Element* row(int batch, int head, int index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

inline int narrow(int64_t count) {
  constexpr int kRoomForOneTile = 1024;
  require(count <= std::numeric_limits<int>::max() - kRoomForOneTile,
          "a size does not fit 32 bits");
  return static_cast<int>(count);
}

struct Arguments {
  Matrices q, k, v, out;
  int batch, heads, queries, dim, keys;
  int group;  // query heads that share one head of keys and values
  float scale;
  Mask mask;

  explicit Arguments(const Call& call)
      : q(call.inputs[0]),
        k(call.inputs[1]),
        v(call.inputs[2]),
        out(call.outputs[0]),
        batch(narrow(call.inputs[0].size[0])),
        heads(narrow(call.inputs[0].size[1])),
        queries(narrow(call.inputs[0].size[2])),
        dim(narrow(call.inputs[0].size[3])),
        keys(narrow(call.inputs[1].size[2])),
        group(heads / narrow(call.inputs[1].size[1])),
        scale(static_cast<float>(call.scalars[0])),
        mask(Mask::of(call.inputs[3], queries, keys, call.scalars[1] != 0)) {}
};

}  // namespace cookbook::attention
