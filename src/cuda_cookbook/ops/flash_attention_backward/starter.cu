// A candidate for flash-attention's gradients. One kernel gives each thread a query, and the next a
// key; each walks only the rows within its window.
// Argument i of (q, k, v, grad_out, cu_seqlens_q, cu_seqlens_k, max_seqlen, left, right,
// softmax_scale, softcap, learnable_sink, dropout_p, seed, grad_lse) is call.inputs[i] if it is a
// tensor, and call.scalars[i] if it is a number. None is an absent tensor, and NaN.
#include <cfloat>
#include <cmath>

#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr int kDim = 64;

struct Problem {
  Tensor q, k, v, grad_out;  // [batch, rows, heads, kDim]
  int64_t left, right;       // -1 is no limit
  float scale;
};

// Of one query's softmax. `delta` is the mean of dP under it.
struct Statistics {
  float maximum, total, delta;
};

struct Span {
  int64_t first, last;
};

// Of `count` rows, those from `before` ahead of `own` to `after` past it.
__device__ Span span_round(int64_t own, int64_t before, int64_t after, int64_t count) {
  return {before < 0 ? 0 : max(int64_t{0}, own - before),
          after < 0 ? count : min(count, own + after + 1)};
}

// `head` counts through the batch.
__device__ fp16* row_of(const Tensor& t, int64_t head, int64_t row) {
  return static_cast<fp16*>(t.data) + head / t.size[2] * t.stride[0] + row * t.stride[1] +
         head % t.size[2] * t.stride[2];
}

__device__ float dot(const fp16* a, const fp16* b) {
  float sum = 0;
  for (int d = 0; d < kDim; ++d) sum += float(a[d]) * float(b[d]);
  return sum;
}

// Rounded here, so that every pass sees the same score.
__device__ float score_of(const Problem& p, int64_t head, int64_t i, int64_t j) {
  return __fmul_rn(dot(row_of(p.q, head, i), row_of(p.k, head, j)), p.scale);
}

__device__ float dp_of(const Problem& p, int64_t head, int64_t i, int64_t j) {
  return dot(row_of(p.grad_out, head, i), row_of(p.v, head, j));
}

__global__ void query_gradients(Problem p, Tensor dq, Statistics* statistics, int64_t rows) {
  const int64_t index = thread_index(), queries = p.q.size[1], keys = p.k.size[1];
  if (index >= rows) return;
  const int64_t head = index / queries, i = index % queries;
  const Span seen = span_round(i + keys - queries, p.left, p.right, keys);

  Statistics s{-FLT_MAX, 0, 0};
  for (int64_t j = seen.first; j < seen.last; ++j) {
    const float score = score_of(p, head, i, j), next = fmaxf(s.maximum, score);
    const float shrink = expf(s.maximum - next), weight = expf(score - next);
    s = {next, s.total * shrink + weight, s.delta * shrink + weight * dp_of(p, head, i, j)};
  }
  s.delta /= s.total;
  statistics[index] = s;

  float sum[kDim] = {};
  for (int64_t j = seen.first; j < seen.last; ++j) {
    const float weight = expf(score_of(p, head, i, j) - s.maximum) / s.total;
    const float ds = weight * (dp_of(p, head, i, j) - s.delta);
    for (int d = 0; d < kDim; ++d) sum[d] += ds * float(row_of(p.k, head, j)[d]);
  }
  for (int d = 0; d < kDim; ++d) row_of(dq, head, i)[d] = sum[d] * p.scale;
}

__global__ void key_gradients(Problem p, Tensor dk, Tensor dv, const Statistics* statistics,
                              int64_t rows) {
  const int64_t index = thread_index(), queries = p.q.size[1], keys = p.k.size[1];
  if (index >= rows) return;
  const int64_t head = index / keys, j = index % keys;
  const Span seeing = span_round(j + queries - keys, p.right, p.left, queries);

  float key_sum[kDim] = {}, value_sum[kDim] = {};
  for (int64_t i = seeing.first; i < seeing.last; ++i) {
    const Statistics s = statistics[head * queries + i];
    const float weight = expf(score_of(p, head, i, j) - s.maximum) / s.total;
    const float ds = weight * (dp_of(p, head, i, j) - s.delta);
    for (int d = 0; d < kDim; ++d) {
      key_sum[d] += ds * float(row_of(p.q, head, i)[d]);
      value_sum[d] += weight * float(row_of(p.grad_out, head, i)[d]);
    }
  }
  for (int d = 0; d < kDim; ++d) {
    row_of(dk, head, j)[d] = key_sum[d] * p.scale;
    row_of(dv, head, j)[d] = value_sum[d];
  }
}

void run(const Call& call) {
  const Tensor *in = call.inputs, *out = call.outputs;
  const double* number = call.scalars;
  decline_unless(!in[4].present(), "it takes no packed sequences");
  decline_unless(in[0].size[3] == kDim && in[2].size[3] == kDim && in[0].dtype == DType::kHalf,
                 "it takes fp16 heads of 64");
  decline_unless(in[1].size[2] == in[0].size[2], "it takes no grouped heads");
  decline_unless(in[3].stride[3] == 1, "it takes no broadcast gradient");
  decline_unless(!number[10] && !in[11].present() && !number[12] && !in[14].present(),
                 "it has no cap, sinks, dropout or lse");
  const float scale = std::isnan(number[9]) ? 1 / std::sqrt(kDim) : number[9];
  const Problem problem{in[0], in[1], in[2], in[3], int64_t(number[7]), int64_t(number[8]), scale};
  const int64_t queries = in[0].numel() / kDim, keys = in[1].numel() / kDim;

  Statistics* statistics = workspace<Statistics>(call, queries);
  launch<query_gradients>(call, one_thread_each(queries), problem, out[0], statistics, queries);
  launch<key_gradients>(call, one_thread_each(keys), problem, out[1], out[2], statistics, keys);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
