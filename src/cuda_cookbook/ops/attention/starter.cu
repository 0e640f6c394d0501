// A candidate for attention. A thread owns one query and runs an online softmax over tiles of keys.
// Argument i of (query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, seed) is
// call.inputs[i] if it is a tensor, and call.scalars[i] if it is a number. None is an absent
// tensor, and NaN.
#include <cfloat>
#include <cmath>

#include "common/candidate.cuh"

// Macros, so that `cookbook sweep` can vary them.
#ifndef THREADS
#define THREADS 128
#endif
#ifndef TILE
#define TILE 32
#endif

namespace candidate {

using namespace cookbook;

constexpr int kDim = 64;

// Where a row of a [batch, heads, rows, kDim] tensor starts. `head` counts through the batch.
__device__ int64_t row_start(const Tensor& t, int64_t head, int64_t row) {
  return head / t.size[1] * t.stride[0] + head % t.size[1] * t.stride[1] + row * t.stride[2];
}

__global__ void kernel(Tensor query, Tensor key, Tensor value, Tensor out, float scale) {
  __shared__ float keys[TILE][kDim], values[TILE][kDim];
  const int64_t head = blockIdx.x, row = int64_t{blockIdx.y} * THREADS + threadIdx.x;
  const bool has_row = row < query.size[2];

  float q[kDim], sum[kDim] = {}, maximum = -FLT_MAX, total = 0;
  const int64_t q_start = row_start(query, head, row);
  for (int d = 0; d < kDim; ++d) q[d] = has_row ? load(query, q_start + d) : 0;

  for (int64_t first = 0; first < key.size[2]; first += TILE) {
    const int count = min(int64_t{TILE}, key.size[2] - first);
    for (int i = threadIdx.x; i < count * kDim; i += THREADS) {
      const int j = i / kDim, d = i % kDim;
      keys[j][d] = load(key, row_start(key, head, first + j) + d);
      values[j][d] = load(value, row_start(value, head, first + j) + d);
    }
    __syncthreads();
    for (int j = 0; j < count; ++j) {
      float score = 0;
      for (int d = 0; d < kDim; ++d) score += q[d] * keys[j][d];
      score *= scale;
      const float next = fmaxf(maximum, score);
      const float shrink = expf(maximum - next), weight = expf(score - next);
      maximum = next;
      total = total * shrink + weight;
      for (int d = 0; d < kDim; ++d) sum[d] = sum[d] * shrink + weight * values[j][d];
    }
    __syncthreads();
  }
  if (!has_row) return;
  const int64_t out_start = row_start(out, head, row);
  for (int d = 0; d < kDim; ++d) store(out, out_start + d, sum[d] / total);
}

void run(const Call& call) {
  const Tensor &query = call.inputs[0], &key = call.inputs[1], &value = call.inputs[2];
  decline_unless(query.size[3] == kDim && query.dtype == DType::kHalf, "it takes fp16 heads of 64");
  decline_unless(!call.inputs[3].present() && !call.scalars[5], "it masks nothing");
  decline_unless(value.size[3] == kDim, "it takes values of 64");
  decline_unless(!call.scalars[4], "it has no dropout");
  decline_unless(key.size[1] == query.size[1], "it takes no grouped heads");
  const float scale = std::isnan(call.scalars[6]) ? 1 / std::sqrt(kDim) : call.scalars[6];
  const dim3 grid(query.size[0] * query.size[1], ceil_div(query.size[2], THREADS));
  launch<kernel>(call, {.grid = grid, .block = THREADS}, query, key, value, call.outputs[0], scale);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
