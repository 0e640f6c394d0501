// A long row's weights do not stay in L1, and to read them from L2 a word at a time, as source.cuh
// does for ragged rows, is slow. But a row's body starts at one of only kLanes columns. So a small
// kernel first copies the weights once for each of those, and every body finds an aligned copy.
#pragma once

#include "common/ptx/prefetch.cuh"
#include "rms-norm/source.cuh"

namespace cookbook::norms {

template <class T>
struct Shifted {
  T* copies;  // [weight or bias, head - 1, width]; null where there is no room for them
  int width;  // of a body

  __device__ __forceinline__ T* copy(int which, int head) const {
    return copies + (which * kLanes + head - 1) * width;
  }
};

constexpr int kShiftingThreads = 128;

// The kernel that follows may read its rows at once, and must wait only before it reads the copies.
// Meanwhile each block here prefetches `share` elements of the first rows, as no earlier team can.
template <class T>
__global__ void shift_parameters(const T* weight, const T* bias, Shifted<T> to, const Element* x,
                                 int share) {
  follow_previous_kernel();
  ptx::let_next_kernel_launch();
  const T* from = blockIdx.y ? bias : weight;
  const float fill = blockIdx.y ? 0 : 1;
  const int column = (blockIdx.x * kShiftingThreads + threadIdx.x) * kLanes;
  if (column >= to.width) return;
  float values[2 * kLanes];
#pragma unroll
  for (int i = 1; i < 2 * kLanes; ++i) values[i] = from ? float(from[column + i]) : fill;
  if (share && threadIdx.x == 0) {
    ptx::prefetch_to_l2(x + (blockIdx.y * gridDim.x + blockIdx.x) * share, share * sizeof(Element));
  }
#pragma unroll
  for (int head = 1; head <= kLanes; ++head) {
    using Copy = rows::Vector<T, kLanes>;
    *reinterpret_cast<Copy*>(to.copy(blockIdx.y, head) + column) =
        Copy::of([&](int lane) { return values[head + lane]; });
  }
}

template <class T>
void launch_shifting(const Call& call, const T* weight, const T* bias, Shifted<T> to,
                     const Element* x, int prefetched_elements) {
  const unsigned blocks = ceil_div(to.width / kLanes, kShiftingThreads);
  const Launch shape{.grid = {blocks, 2}, .block = kShiftingThreads};
  const int share = prefetched_elements / (2 * blocks) / kLanes * kLanes;
  launch<shift_parameters<T>>(call, overlapped(shape), weight, bias, to, x, share);
}

}  // namespace cookbook::norms
