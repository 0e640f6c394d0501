// Cuts the scratch memory that the caller allocated into a kernel's arrays.
#pragma once

#include "common/launch.cuh"

namespace cookbook {

class Workspace {
 public:
  // Of 4-byte elements.
  explicit Workspace(const Tensor& tensor)
      : next_(tensor.as<char>()), bytes_left_(tensor.present() ? tensor.numel() * 4 : 0) {}

  template <class T>
  T* take(int64_t count) {
    constexpr int kAlignment = 16;
    const int64_t bytes = ceil_div(count * int64_t{sizeof(T)}, kAlignment) * kAlignment;
    require(bytes <= bytes_left_, "the workspace is too small");
    T* const taken = reinterpret_cast<T*>(next_);
    next_ += bytes, bytes_left_ -= bytes;
    return taken;
  }

 private:
  char* next_;
  int64_t bytes_left_;
};

}  // namespace cookbook
