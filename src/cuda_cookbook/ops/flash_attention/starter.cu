// A candidate for flash-attention. A thread owns one query, and walks the keys of its window.
// Argument i of (q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen, left, right, softmax_scale,
// softcap, learnable_sink, dropout_p, seed, return_lse) is call.inputs[i] if it is a tensor, and
// call.scalars[i] if it is a number. None is an absent tensor, and NaN.
#include <cfloat>
#include <cmath>

#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr int kMostColumns = 128;

struct Problem {
  Tensor q, k, v, out;  // [batch, rows, heads, columns]
  int64_t left, right;  // -1 is no limit
  float scale, cap;
};

__device__ int64_t row_start(const Tensor& t, int64_t batch, int64_t row, int64_t head) {
  return batch * t.stride[0] + row * t.stride[1] + head * t.stride[2];
}

__global__ void kernel(Problem p) {
  const int64_t queries = p.q.size[1], keys = p.k.size[1], heads = p.q.size[2];
  const int64_t index = thread_index(), row = index % queries, head = index / queries % heads;
  const int64_t batch = index / queries / heads, key_head = head / (heads / p.k.size[2]);
  if (batch >= p.q.size[0]) return;

  const int64_t own = row + keys - queries;  // the last query lies on the last key
  const int64_t first = p.left < 0 ? 0 : max(int64_t{0}, own - p.left);
  const int64_t last = p.right < 0 ? keys : min(keys, own + p.right + 1);
  const int64_t q = row_start(p.q, batch, row, head);
  float sum[kMostColumns] = {}, maximum = -FLT_MAX, total = 0;
  for (int64_t j = first; j < last; ++j) {
    const int64_t k = row_start(p.k, batch, j, key_head), v = row_start(p.v, batch, j, key_head);
    float score = 0;
    for (int d = 0; d < p.q.size[3]; ++d) score += load(p.q, q + d) * load(p.k, k + d);
    score = __fmul_rn(score, p.scale);
    if (p.cap > 0) score = __fmul_rn(p.cap, tanhf(score / p.cap));
    const float next = fmaxf(maximum, score);
    const float shrink = expf(maximum - next), weight = expf(score - next);
    maximum = next;
    total = total * shrink + weight;
    for (int d = 0; d < p.v.size[3]; ++d) sum[d] = sum[d] * shrink + weight * load(p.v, v + d);
  }
  const int64_t out = row_start(p.out, batch, row, head);
  for (int d = 0; d < p.v.size[3]; ++d) store(p.out, out + d, first < last ? sum[d] / total : 0);
}

void run(const Call& call) {
  const Tensor* in = call.inputs;
  const double* number = call.scalars;
  decline_unless(!in[3].present(), "it takes no packed sequences");
  decline_unless(!in[10].present() && !number[11] && !number[13],
                 "it has no sinks, dropout or lse");
  decline_unless(in[0].size[3] <= kMostColumns && in[2].size[3] <= kMostColumns,
                 "it takes heads of up to 128");
  const float scale = std::isnan(number[8]) ? 1 / std::sqrt(in[0].size[3]) : number[8];
  const Problem problem{
      in[0], in[1],           in[2], call.outputs[0], int64_t(number[6]), int64_t(number[7]),
      scale, float(number[9])};
  launch<kernel>(call, one_thread_each(in[0].numel() / in[0].size[3]), problem);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
