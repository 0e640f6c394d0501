// Split-K. A small C has few tiles, so a few blocks walk the whole of a long k while the other SMs
// idle. Here k is cut into runs, and each tile gets one block for each run. The blocks leave their
// partial sums in a workspace, in fp32, and a second kernel adds those up. All SMs should be busy.
// The error falls too: tensor cores round a running sum toward zero, a loss that grows with every
// step, and now no sum runs for long.
//
//     C = A[:, run 0] B[run 0, :] + A[:, run 1] B[run 1, :] + ...
//         blockIdx.y = 0            blockIdx.y = 1
//
// Atomic additions would spare the second kernel, but their order, and so the last bits of C,
// would change from call to call.
#pragma once

#include <algorithm>

#include "common/ptx/roles.cuh"
#include "matmul/problem.cuh"

#ifndef SPLIT_K
#define SPLIT_K 0
#endif

namespace cookbook::matmul {

// Several blocks share each tile of C, and each sums one run of k. The call's last output is then
// a contiguous fp32 workspace of [splits, M, N], whose shape says how many runs to make.
constexpr bool kSplitK = SPLIT_K;

// From Hopper on, the second kernel is launched while the first still runs, and waits for its end.
constexpr bool kAddsUpEarly = std::min({__CUDA_ARCH_LIST__}) >= 900;

// How a kernel's steps along k are shared out. With the switch off, every block takes them all.
class Splits {
 public:
  Splits(const Call& call, int steps) : steps_(steps) {
    if constexpr (kSplitK) {
      require(call.output_count == 2, "split-K needs a workspace as its last output");
      const Tensor &c = call.outputs[0], &workspace = call.outputs[1];
      require(fits(workspace, c.size[0], c.size[1]),
              "split-K needs a contiguous fp32 workspace of [splits, M, N] on 16 bytes");
      partials_ = workspace.as<float>();
      // No run is empty. What that leaves of the workspace is neither written nor read.
      constexpr int64_t kTallestGrid = 65535;
      count_ = std::min({workspace.size[0], int64_t{steps}, kTallestGrid});
      steps_ = steps / count_;
      longer_ = steps % count_;
    }
  }

  __host__ __device__ unsigned count() const { return count_; }

  // This block's run. The first `longer_` runs take one step more than the others.
  __device__ int first_step() const {
    return kSplitK ? blockIdx.y * steps_ + min(blockIdx.y, longer_) : 0;
  }
  __device__ int steps() const { return steps_ + (kSplitK && blockIdx.y < longer_); }

  // Narrows A and B to this block's run, for a kernel that reads them through pointers.
  template <class T>
  __device__ void narrow(Problem<T>& problem, int step_depth) const {
    if constexpr (kSplitK) {
      const int first = first_step() * step_depth;
      problem.a.data += first;
      problem.b.data += first * problem.b.row_stride;
      problem.a.columns = problem.b.rows = min(steps() * step_depth, problem.a.columns - first);
    }
  }

  __device__ static void let_adders_launch() {
    if constexpr (kSplitK && kAddsUpEarly) ptx::let_next_kernel_launch();
  }

  // Where this block's sums go.
  template <class T>
  __device__ decltype(auto) destination(const Matrix<T>& c) const {
    if constexpr (kSplitK) {
      return Matrix<float>(partials_ + int64_t{c.rows} * c.columns * blockIdx.y, c.rows, c.columns);
    } else {
      return c;
    }
  }

  // Follows the launch that made the partial sums.
  template <class T>
  void add_up(const Call& call, const Matrix<T>& c) const;

 private:
  static bool fits(const Tensor& workspace, int64_t rows, int64_t columns) {
    const int64_t *size = workspace.size, *stride = workspace.stride;
    return workspace.dtype == DType::kFloat && workspace.rank == 3 && size[0] > 0 &&
           size[1] == rows && size[2] == columns && stride[2] == 1 &&
           (rows == 1 || stride[1] == columns) && (size[0] == 1 || stride[0] == rows * columns) &&
           reinterpret_cast<uintptr_t>(workspace.data) % sizeof(float4) == 0;
  }

  int steps_;
  unsigned count_ = 1, longer_ = 0;
  float* partials_ = nullptr;
};

constexpr unsigned kAdders = 256;

// Threads along x take four elements of C each. A small C has too few of those to hide the memory's
// latency, so threads along y share out its partial sums. The order depends on `splits` alone.
template <class T>
__global__ void __launch_bounds__(kAdders, 4)
    add_partial_sums(const float4* partials, unsigned splits, Matrix<T> c) {
  __shared__ float4 shares[kAdders];
  const auto add = [](float4& sum, float4 term) {
    sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
  };
  const int across = c.columns / 4;
  const int64_t vectors = int64_t{c.rows} * across;
  const int64_t vector = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int row = vector / across, column = vector % across * 4;
  if constexpr (kAddsUpEarly) ptx::wait_for_previous_kernel(), ptx::let_next_kernel_launch();

  constexpr int kInFlight = 8;
  float4 sum = {};
  for (unsigned first = threadIdx.y; first < splits; first += kInFlight * blockDim.y) {
    float4 terms[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const unsigned split = first + i * blockDim.y;
      if (split < splits && vector < vectors)
        terms[i] = __ldcg(partials + split * vectors + vector);
    }
#pragma unroll
    for (const float4& term : terms) add(sum, term);
  }
  shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || vector >= vectors) return;
#pragma unroll 4
  for (int y = 1; y < blockDim.y; ++y) add(sum, shares[y * blockDim.x + threadIdx.x]);
  c.store_pair(row, column, sum.x, sum.y);
  c.store_pair(row, column + 2, sum.z, sum.w);
}

template <class T>
void Splits::add_up(const Call& call, const Matrix<T>& c) const {
  if constexpr (kSplitK) {
    // A row of eight threads still reads a whole 128-byte line.
    constexpr unsigned kMostSharers = kAdders / 8, kTermsEach = 8;
    unsigned sharers = 1;
    while (sharers < kMostSharers && sharers * kTermsEach < count_) sharers *= 2;
    const dim3 block(kAdders / sharers, sharers);
    const Launch shape{.grid = unsigned(ceil_div(int64_t{c.rows} * c.columns / 4, block.x)),
                       .block = block,
                       .overlap_previous = kAddsUpEarly};
    launch<add_partial_sums<T>>(call, shape, reinterpret_cast<const float4*>(partials_), count_, c);
  }
}

}  // namespace cookbook::matmul
