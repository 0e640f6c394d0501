// What crosses from PyTorch into a kernel library. Plain data, so neither side needs the other's
// headers.
#pragma once

#include <cstdint>

namespace cookbook {

enum class DType : int32_t {
  kAbsent,
  kHalf,
  kBFloat16,
  kFloat,
  kDouble,
  kBool,
  kInt32,
  kInt64,
  kByte,
  kInt8,
  kInt16,
  kFloat8E4M3,
  kFloat8E5M2
};

constexpr int kMaxRank = 8;

struct Tensor {
  void* data;
  DType dtype;
  int32_t rank;
  int64_t size[kMaxRank];
  int64_t stride[kMaxRank];  // in elements

  // False for an optional argument that was None.
  bool present() const { return dtype != DType::kAbsent; }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }

  int64_t numel() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= size[axis];
    return count;
  }
};

struct Call {
  const Tensor* inputs;
  const Tensor* outputs;  // allocated by the caller; workspaces come last
  const double* scalars;
  int32_t input_count;
  int32_t output_count;
  int32_t scalar_count;
  int32_t device;
  void* cuda_stream;
};

// Each library exports one, named cookbook_entry. It returns null, or the reason for a failure.
using Entry = const char* (*)(const Call*);

}  // namespace cookbook
