// The gradients as the chain rule gives them. With S = Q Kᵀ × scale and P = softmax(S):
//
//   dV = Pᵀ dO      dP = dO Vᵀ      dS = P (dP - delta), where delta is a row's sum of P dP
//   dQ = dS K × scale               dK = dSᵀ Q × scale
//
// One kernel stores S and dP, a second turns them into P and dS, and a third makes each gradient.
// Both matrices grow with the square of the length, and each thread fetches its own operands from
// global memory. Expect the memory system to be the limit.
#include "attention/arguments.cuh"
#include "attention/arithmetic.cuh"
#include "common/dot.cuh"

namespace cookbook::attention {

constexpr int kThreads = 256;

// P and dS are [batch × heads, queries, keys]; they start out as S and dP.
struct Stored {
  float *p, *ds;
  int heads, queries, keys;
  int64_t all_heads;

  __device__ Element* row(const Matrices& tensor, int64_t head, int index) const {
    return tensor.row(head / heads, head % heads, index);
  }
};

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// One thread for each score: the dot product of a query's row and a key's.
__global__ void store_dots(Stored s, Matrices left, Matrices right, float scale, float* to) {
  const int64_t index = thread_index(), row = index / s.keys, head = row / s.queries;
  if (head >= s.all_heads) return;
  const auto* a = reinterpret_cast<const uint4*>(s.row(left, head, row % s.queries));
  const auto* b = reinterpret_cast<const uint4*>(s.row(right, head, index % s.keys));
  float sum = 0;
  for (int chunk = 0; chunk < HEAD_DIM / 8; ++chunk) sum += dot<Element>(a[chunk], b[chunk]);
  to[index] = sum * scale;
}

// One warp for each row.
__global__ void differentiate_softmax(Stored s) {
  const int64_t row = thread_index() / kWarp;
  if (row >= s.all_heads * s.queries) return;
  float *p = s.p + row * s.keys, *ds = s.ds + row * s.keys;
  const int lane = threadIdx.x % kWarp;

  float largest = -INFINITY, sum = 0, delta = 0;
  for (int key = lane; key < s.keys; key += kWarp) largest = fmaxf(largest, p[key]);
  largest = max_across<kWarp>(largest);
  for (int key = lane; key < s.keys; key += kWarp) sum += __expf(p[key] - largest);
  sum = sum_across<kWarp>(sum);
  for (int key = lane; key < s.keys; key += kWarp) {
    p[key] = __expf(p[key] - largest) / sum;
    delta += p[key] * ds[key];
  }
  delta = sum_across<kWarp>(delta);
  for (int key = lane; key < s.keys; key += kWarp) ds[key] = p[key] * (ds[key] - delta);
}

// One thread for each element of `to`, which is weights × right, or weightsᵀ × right.
template <bool kTransposed>
__global__ void weigh_rows(Stored s, const float* weights, Matrices right, float scale,
                           Matrices to) {
  const int rows = kTransposed ? s.keys : s.queries, terms = kTransposed ? s.queries : s.keys;
  const int64_t head = thread_index() / HEAD_DIM / rows;
  if (head >= s.all_heads) return;
  const int row = thread_index() / HEAD_DIM % rows, column = threadIdx.x % HEAD_DIM;
  const Element* from = s.row(right, head, 0) + column;
  weights += head * s.queries * s.keys;
  float sum = 0;
  for (int term = 0; term < terms; ++term) {
    const float weight = weights[kTransposed ? term * s.keys + row : row * s.keys + term];
    sum += weight * static_cast<float>(from[term * right.row_stride]);
  }
  s.row(to, head, row)[column] = static_cast<Element>(sum * scale);
}

// The arguments lie as call.cuh says.
void run(const Call& call) {
  const Tensor *in = call.inputs, *out = call.outputs;
  const Matrices grad_out(in[0]), q(in[3]), k(in[4]), v(in[5]), dq(out[0]), dk(out[1]), dv(out[2]);
  const int heads = in[3].size[1], queries = in[3].size[2], keys = in[4].size[2];
  const int64_t all_heads = in[3].size[0] * heads, scores = all_heads * queries * keys;
  require(out[5].numel() >= 2 * scores, "the workspace is too small");
  const Stored s{out[5].as<float>(), out[5].as<float>() + scores, heads, queries, keys, all_heads};
  const float scale = call.scalars[0];

  const auto for_each_head = [&](int64_t rows, int threads) {
    return Launch{dim3(narrow(ceil_div(all_heads * rows * threads, kThreads))), dim3(kThreads)};
  };
  launch<store_dots>(call, for_each_head(queries, keys), s, q, k, scale, s.p);
  launch<store_dots>(call, for_each_head(queries, keys), s, grad_out, v, 1.f, s.ds);
  launch<differentiate_softmax>(call, for_each_head(queries, kWarp), s);
  launch<weigh_rows<false>>(call, for_each_head(queries, HEAD_DIM), s, s.ds, k, scale, dq);
  launch<weigh_rows<true>>(call, for_each_head(keys, HEAD_DIM), s, s.ds, q, scale, dk);
  launch<weigh_rows<true>>(call, for_each_head(keys, HEAD_DIM), s, s.p, grad_out, 1.f, dv);
}

}  // namespace cookbook::attention

COOKBOOK_ENTRY(cookbook::attention::run)
