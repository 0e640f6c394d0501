// Unboxes the dispatcher's arguments into the plain data of common/call.h.
#pragma once

#include <torch/csrc/stable/library.h>

#include <algorithm>
#include <array>
#include <optional>
#include <stdexcept>
#include <utility>

#include "common/call.h"

namespace cookbook::shim {

using torch::stable::detail::to;

constexpr int kMaxArguments = 16;  // of each kind: inputs, outputs, scalars

inline void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

inline void succeed(AOTITorchError status) {
  require(status == AOTI_TORCH_SUCCESS, "a kernel takes only dense tensors that have storage");
}

inline DType dtype_of(AtenTensorHandle tensor) {
  static const std::pair<int32_t, DType> kKnown[] = {
      {aoti_torch_dtype_float16(), DType::kHalf},
      {aoti_torch_dtype_bfloat16(), DType::kBFloat16},
      {aoti_torch_dtype_float32(), DType::kFloat},
      {aoti_torch_dtype_float64(), DType::kDouble},
      {aoti_torch_dtype_bool(), DType::kBool},
      {aoti_torch_dtype_int32(), DType::kInt32},
      {aoti_torch_dtype_int64(), DType::kInt64},
      {aoti_torch_dtype_uint8(), DType::kByte},
      {aoti_torch_dtype_int8(), DType::kInt8},
      {aoti_torch_dtype_int16(), DType::kInt16},
      {aoti_torch_dtype_float8_e4m3fn(), DType::kFloat8E4M3},
      {aoti_torch_dtype_float8_e5m2(), DType::kFloat8E5M2}};
  int32_t code;
  succeed(aoti_torch_get_dtype(tensor, &code));
  for (const auto& [known, dtype] : kKnown) {
    if (known == code) return dtype;
  }
  throw std::runtime_error(
      "a kernel takes only fp16, bf16, fp32, fp64, fp8, bool, uint8 and signed integers");
}

// The one device that all of a call's tensors are on. The CPU is -1, which CUDA refuses.
class Device {
 public:
  void include(AtenTensorHandle tensor) {
    int32_t type, index = -1;
    succeed(aoti_torch_get_device_type(tensor, &type));
    if (type == aoti_torch_device_type_cuda()) {
      succeed(aoti_torch_get_device_index(tensor, &index));
    } else {
      require(type == aoti_torch_device_type_cpu(), "a kernel cannot run on this kind of device");
    }
    require(index_.value_or(index) == index, "the tensors are on different devices");
    index_ = index;
  }

  int32_t index() const {
    require(index_.has_value(), "a launch needs at least one tensor, to tell the device");
    return *index_;
  }

 private:
  std::optional<int32_t> index_;
};

enum class Access { kRead, kWrite };

// Lighter than torch::stable::Tensor, which allocates a shared pointer for each argument.
class OwnedTensor {
 public:
  OwnedTensor() = default;
  OwnedTensor(const OwnedTensor&) = delete;
  ~OwnedTensor() {
    if (handle_) aoti_torch_delete_tensor_object(handle_);
  }

  void take(StableIValue boxed) {
    handle_ = to<std::optional<AtenTensorHandle>>(boxed).value_or(nullptr);
  }

  Tensor view(Access access, Device& device) const {
    Tensor view{};
    if (!handle_) return view;
    device.include(handle_);
    view.dtype = dtype_of(handle_);

    int64_t rank, *sizes, *strides;
    succeed(aoti_torch_get_dim(handle_, &rank));
    require(rank <= kMaxRank, "a kernel takes tensors of at most 8 axes");
    succeed(aoti_torch_get_sizes(handle_, &sizes));
    succeed(aoti_torch_get_strides(handle_, &strides));
    view.rank = rank;
    std::copy_n(sizes, rank, view.size);
    std::copy_n(strides, rank, view.stride);

    // Asking to write would copy a copy-on-write input.
    succeed(access == Access::kWrite
                ? torch_get_mutable_data_ptr(handle_, &view.data)
                : torch_get_const_data_ptr(handle_, const_cast<const void**>(&view.data)));
    return view;
  }

 private:
  AtenTensorHandle handle_ = nullptr;
};

struct Scalar {
  void take(StableIValue boxed) { value = to<double>(boxed); }
  double value;
};

// Takes over a boxed list. Items past the limit are released here, and `size` reports them.
template <class Item>
class List {
 public:
  explicit List(StableIValue boxed) {
    const auto list = to<StableListHandle>(boxed);
    torch_list_size(list, &size_);
    for (size_t i = 0; i < size_; ++i) {
      StableIValue item;
      torch_list_get_item(list, i, &item);
      Item surplus;
      (i < kMaxArguments ? items_[i] : surplus).take(item);
    }
    torch_delete_list(list);
  }

  int32_t size() const {
    require(size_ <= kMaxArguments, "a kernel takes at most 16 inputs, outputs and scalars each");
    return size_;
  }

  const Item& operator[](int index) const { return items_[index]; }

 private:
  size_t size_ = 0;
  std::array<Item, kMaxArguments> items_;
};

}  // namespace cookbook::shim
