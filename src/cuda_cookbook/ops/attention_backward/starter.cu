// A candidate for attention's gradients. One kernel gives each thread a query, and the next a key.
// Argument i of (query, key, value, grad_out, attn_mask, is_causal, scale, enable_gqa, dropout_p,
// seed, mask_gradient) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a number.
// None is an absent tensor, and NaN.
#include <cfloat>
#include <cmath>

#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr int kDim = 64;

struct Problem {
  Tensor query, key, value, grad_out;
  float scale;
};

// Of one query's softmax. `delta` is the mean of dP under it.
struct Statistics {
  float maximum, total, delta;
};

// A row of a [batch, heads, rows, kDim] tensor. `head` counts through the batch.
__device__ fp16* row_of(const Tensor& t, int64_t head, int64_t row) {
  return static_cast<fp16*>(t.data) + head / t.size[1] * t.stride[0] +
         head % t.size[1] * t.stride[1] + row * t.stride[2];
}

__device__ float dot(const fp16* a, const fp16* b) {
  float sum = 0;
  for (int d = 0; d < kDim; ++d) sum += float(a[d]) * float(b[d]);
  return sum;
}

// Rounded here, so that every pass sees the same score.
__device__ float score_of(const fp16* q, const fp16* k, float scale) {
  return __fmul_rn(dot(q, k), scale);
}

__global__ void query_gradients(Problem p, Tensor dq, Statistics* statistics, int64_t rows) {
  const int64_t index = thread_index();
  if (index >= rows) return;
  const int64_t head = index / dq.size[2], row = index % dq.size[2];
  const fp16 *q = row_of(p.query, head, row), *grad = row_of(p.grad_out, head, row);
  const fp16 *keys = row_of(p.key, head, 0), *values = row_of(p.value, head, 0);

  Statistics s{-FLT_MAX, 0, 0};
  for (int64_t j = 0; j < p.key.size[2]; ++j) {
    const float score = score_of(q, keys + j * p.key.stride[2], p.scale);
    const float next = fmaxf(s.maximum, score);
    const float shrink = expf(s.maximum - next), weight = expf(score - next);
    const float dp = dot(grad, values + j * p.value.stride[2]);
    s = {next, s.total * shrink + weight, s.delta * shrink + weight * dp};
  }
  s.delta /= s.total;
  statistics[index] = s;

  float sum[kDim] = {};
  for (int64_t j = 0; j < p.key.size[2]; ++j) {
    const fp16* k = keys + j * p.key.stride[2];
    const float weight = expf(score_of(q, k, p.scale) - s.maximum) / s.total;
    const float ds = weight * (dot(grad, values + j * p.value.stride[2]) - s.delta);
    for (int d = 0; d < kDim; ++d) sum[d] += ds * float(k[d]);
  }
  for (int d = 0; d < kDim; ++d) row_of(dq, head, row)[d] = sum[d] * p.scale;
}

__global__ void key_gradients(Problem p, Tensor dk, Tensor dv, const Statistics* statistics,
                              int64_t rows) {
  const int64_t index = thread_index();
  if (index >= rows) return;
  const int64_t head = index / dk.size[2], row = index % dk.size[2], count = p.query.size[2];
  const fp16 *k = row_of(p.key, head, row), *v = row_of(p.value, head, row);
  const fp16 *queries = row_of(p.query, head, 0), *grads = row_of(p.grad_out, head, 0);

  float key_sum[kDim] = {}, value_sum[kDim] = {};
  for (int64_t i = 0; i < count; ++i) {
    const fp16 *q = queries + i * p.query.stride[2], *grad = grads + i * p.grad_out.stride[2];
    const Statistics s = statistics[head * count + i];
    const float weight = expf(score_of(q, k, p.scale) - s.maximum) / s.total;
    const float ds = weight * (dot(grad, v) - s.delta);
    for (int d = 0; d < kDim; ++d) {
      key_sum[d] += ds * float(q[d]);
      value_sum[d] += weight * float(grad[d]);
    }
  }
  for (int d = 0; d < kDim; ++d) {
    row_of(dk, head, row)[d] = key_sum[d] * p.scale;
    row_of(dv, head, row)[d] = value_sum[d];
  }
}

void run(const Call& call) {
  const Tensor *in = call.inputs, *out = call.outputs;
  decline_unless(in[0].size[3] == kDim && in[0].dtype == DType::kHalf, "it takes fp16 heads of 64");
  decline_unless(!in[4].present() && !call.scalars[5], "it masks nothing");
  decline_unless(in[2].size[3] == kDim, "it takes values of 64");
  decline_unless(!call.scalars[8], "it has no dropout");
  decline_unless(in[1].size[1] == in[0].size[1], "it takes no grouped heads");
  decline_unless(in[3].stride[3] == 1, "it takes no broadcast gradient");
  const float scale = std::isnan(call.scalars[6]) ? 1 / std::sqrt(kDim) : call.scalars[6];
  const Problem problem{in[0], in[1], in[2], in[3], scale};
  const int64_t queries = in[0].numel() / kDim, keys = in[1].numel() / kDim;

  Statistics* statistics;
  check(cudaMallocAsync(&statistics, queries * sizeof(Statistics), stream_of(call)));
  launch<query_gradients>(call, one_thread_each(queries), problem, out[0], statistics, queries);
  launch<key_gradients>(call, one_thread_each(keys), problem, out[1], out[2], statistics, keys);
  check(cudaFreeAsync(statistics, stream_of(call)));
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
