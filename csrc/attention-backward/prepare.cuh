// The pass before the main kernel. It reads O and dO once, and turns them and the forward pass's
// statistics into the terms that each row needs.
#pragma once

#include "attention-backward/problem.cuh"
#include "common/dot.cuh"
#include "common/ptx/exp2.cuh"

namespace cookbook::attention_backward {

constexpr int kPrepareThreads = 256;

// Up to here, folding a row's maximum into one exponent costs P a relative error of 2e-5 at most.
constexpr float kLargestFoldedPeak = 128;

// A [batch, head, row, column] tensor that is read without the copy engine.
struct Rows {
  const Element* data;
  int64_t stride[3];

  explicit Rows(const Tensor& tensor)
      : data(tensor.as<Element>()), stride{tensor.stride[0], tensor.stride[1], tensor.stride[2]} {}

  __device__ const uint4* vector(int batch, int head, int row, int column) const {
    const int64_t row_start = batch * stride[0] + head * stride[1] + row * stride[2];
    return reinterpret_cast<const uint4*>(data + row_start + column);
  }
};

// One block for each query tile.
__global__ void __launch_bounds__(kPrepareThreads)
    prepare_rows(const __grid_constant__ Problem problem, const Rows out, const Rows grad_out,
                 const float2* stats) {
  constexpr int kVector = sizeof(uint4) / sizeof(Element);
  constexpr int kLanesPerRow = Config::kHeadDim / kVector;
  constexpr int kRowsPerPass = kPrepareThreads / kLanesPerRow;
  constexpr int kPasses = kQueryTile / kRowsPerPass;

  // Backwards, so that what the main kernel wants first is what L2 saw last.
  const int tile = gridDim.x - 1 - blockIdx.x;
  const int flat_head = tile / problem.query_tiles;
  const int batch = flat_head / problem.heads, head = flat_head % problem.heads;
  const int first_query = tile % problem.query_tiles * kQueryTile;
  const int row = threadIdx.x / kLanesPerRow, column = threadIdx.x % kLanesPerRow * kVector;
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_launch();

  uint4 outs[kPasses] = {}, grads[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int query = first_query + pass * kRowsPerPass + row;
    if (query >= problem.queries || column >= problem.dim) continue;
    outs[pass] = __ldcs(out.vector(batch, head, query, column));  // never read again
    grads[pass] = __ldcg(grad_out.vector(batch, head, query, column));
  }

  RowTerms& terms = problem.row_terms[tile];
  bool has_peak = false;
  if (threadIdx.x < kQueryTile) {
    const int query = first_query + threadIdx.x;
    float2 row_stats = {0, 0};
    if (query < problem.queries)
      row_stats = __ldcs(stats + int64_t{flat_head} * problem.queries + query);
    const auto [maximum, sum] = row_stats;
    has_peak = sum != 0 && fabsf(maximum) > kLargestFoldedPeak;
    terms.peak[threadIdx.x] = has_peak ? maximum : 0;
    // An infinite offset makes P zero in a row that is past the end or has nothing to attend to.
    terms.offset[threadIdx.x] =
        sum == 0 ? INFINITY : fmaf(has_peak ? 0 : maximum, ptx::kLog2E, log2f(sum));
  }

#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    float delta = dot<Element>(outs[pass], grads[pass]);
#pragma unroll
    for (int lanes = kLanesPerRow / 2; lanes > 0; lanes /= 2) {
      delta += __shfl_xor_sync(~0u, delta, lanes);
    }
    if (column == 0) terms.minus_delta[pass * kRowsPerPass + row] = -delta;
  }

  const bool has_peaks = __syncthreads_or(has_peak);
  if (threadIdx.x == 0) terms.has_peaks = has_peaks;
  if (threadIdx.x == 0 && tile == 0) *problem.next_ticket = 0;
  if (threadIdx.x < kConsumers) problem.dq_counts[tile * kConsumers + threadIdx.x] = 0;
  if constexpr (!Config::kFusedDq) {
    auto* sums = reinterpret_cast<float4*>(problem.dq_sum(tile * kConsumers));
    for (int i = threadIdx.x; i < kConsumers * kParcelFloats / 4; i += kPrepareThreads)
      sums[i] = {};
  }
}

}  // namespace cookbook::attention_backward
