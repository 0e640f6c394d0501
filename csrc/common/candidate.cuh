// What a candidate needs to be right for any layout and element type. Each access pays for
// index arithmetic, so a fast kernel declines what it cannot do and then uses plain pointers.
#pragma once

#include <cuda_fp8.h>

#include "common/element.cuh"
#include "common/launch.cuh"

namespace cookbook {

using fp8_e4m3 = __nv_fp8_e4m3;
using fp8_e5m2 = __nv_fp8_e5m2;

// Skips the case rather than failing it. The receipt lists the case with this reason.
inline void decline_unless(bool condition, const char* reason) {
  if (!condition) throw std::runtime_error(std::string("declined: ") + reason);
}

// Scratch memory for `count` items, for this call alone. Ask once, before any launch: where there
// is too little, the call ends here and is made again with enough.
template <class T>
T* workspace(const Call& call, int64_t count) {
  const int64_t bytes = count * sizeof(T);
  if (bytes <= 0) return nullptr;
  const int last = call.output_count - 1;  // an absent tensor sets it apart from the outputs
  if (last < 1 || call.outputs[last - 1].present() || call.outputs[last].numel() < bytes) {
    throw std::runtime_error("needs a workspace of " + std::to_string(bytes) + " bytes");
  }
  return call.outputs[last].as<T>();
}

inline bool is_contiguous(const Tensor& tensor) {
  int64_t step = 1;
  for (int axis = tensor.rank - 1; axis >= 0; step *= tensor.size[axis--]) {
    if (tensor.size[axis] > 1 && tensor.stride[axis] != step) return false;
  }
  return true;
}

// Where element `index`, counted in row-major order, lies.
__device__ inline int64_t offset_of(const Tensor& tensor, int64_t index) {
  int64_t offset = 0;
  for (int axis = tensor.rank - 1; axis > 0; --axis) {
    offset += index % tensor.size[axis] * tensor.stride[axis];
    index /= tensor.size[axis];
  }
  return offset + index * tensor.stride[0];
}

// `offset` is in elements. A float holds integers up to 2^24; read larger ones through `as<T>()`.
__device__ inline float load(const Tensor& tensor, int64_t offset) {
  const auto as = [&]<class T>(T) { return float(static_cast<const T*>(tensor.data)[offset]); };
  if (tensor.dtype == DType::kFloat) return as(float{});
  if (tensor.dtype == DType::kHalf) return as(fp16{});
  if (tensor.dtype == DType::kBFloat16) return as(bf16{});
  if (tensor.dtype == DType::kFloat8E4M3) return as(fp8_e4m3{});
  if (tensor.dtype == DType::kFloat8E5M2) return as(fp8_e5m2{});
  if (tensor.dtype == DType::kDouble) return as(double{});
  if (tensor.dtype == DType::kBool) return as(uint8_t{}) != 0;
  if (tensor.dtype == DType::kByte) return as(uint8_t{});
  if (tensor.dtype == DType::kInt8) return as(int8_t{});
  if (tensor.dtype == DType::kInt16) return as(int16_t{});
  return tensor.dtype == DType::kInt32 ? as(int32_t{}) : as(int64_t{});
}

// Rounds to the nearest number of the tensor's type. fp8 and integers saturate.
__device__ inline void store(const Tensor& tensor, int64_t offset, float value) {
  const auto put = [&]<class T>(T rounded) { static_cast<T*>(tensor.data)[offset] = rounded; };
  const auto within = [&](int low, int high) { return min(max(__float2int_rn(value), low), high); };
  if (tensor.dtype == DType::kFloat) return put(value);
  if (tensor.dtype == DType::kHalf) return put(fp16(value));
  if (tensor.dtype == DType::kBFloat16) return put(bf16(value));
  if (tensor.dtype == DType::kFloat8E4M3) return put(fp8_e4m3(value));
  if (tensor.dtype == DType::kFloat8E5M2) return put(fp8_e5m2(value));
  if (tensor.dtype == DType::kDouble) return put(double(value));
  if (tensor.dtype == DType::kBool) return put(value != 0);
  if (tensor.dtype == DType::kByte) return put(uint8_t(within(0, UINT8_MAX)));
  if (tensor.dtype == DType::kInt8) return put(int8_t(within(INT8_MIN, INT8_MAX)));
  if (tensor.dtype == DType::kInt16) return put(int16_t(within(INT16_MIN, INT16_MAX)));
  if (tensor.dtype == DType::kInt32) return put(int32_t(__float2int_rn(value)));
  put(int64_t(__float2ll_rn(value)));
}

// A grid with at least one thread for each of `count` items.
inline Launch one_thread_each(int64_t count, unsigned threads = 256) {
  return {.grid = unsigned(ceil_div(count, threads)), .block = threads};
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

}  // namespace cookbook
