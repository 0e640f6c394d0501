// What both passes of cross-entropy take.
#pragma once

#include "cross-entropy/formula.cuh"

namespace cookbook::cross_entropy {

enum class Reduction { kNone, kMean, kSum };

// The loss, its gradient and the classes' weights have the logits' type or, under autocast, fp32.
struct Numbers {
  void* data;
  bool is_fp32;

  explicit Numbers(const Tensor& tensor)
      : data(tensor.present() ? tensor.data : nullptr), is_fp32(tensor.dtype == DType::kFloat) {}

  __device__ __forceinline__ float operator[](unsigned at) const {
    return is_fp32 ? static_cast<float*>(data)[at] : float(static_cast<Element*>(data)[at]);
  }

  __device__ __forceinline__ void set(unsigned at, float value) const {
    if (is_fp32) {
      static_cast<float*>(data)[at] = value;
    } else {
      static_cast<Element*>(data)[at] = Element(value);
    }
  }
};

struct Problem {
  Rows<const Element> logits;
  Targets targets;
  Numbers weights;
  Reduction reduction;

  explicit Problem(const Call& call)
      : logits(call.inputs[0]),
        targets{call.inputs[1].as<int64_t>(), int64_t(call.scalars[0]), float(call.scalars[2])},
        weights(call.inputs[2]),
        reduction(Reduction(int(call.scalars[1]))) {}

  __device__ __forceinline__ float weight_of(int target) const {
    return weights.data ? weights[target] : 1;
  }
};

}  // namespace cookbook::cross_entropy
