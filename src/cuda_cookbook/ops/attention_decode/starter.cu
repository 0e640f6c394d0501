// A candidate for decoding. A warp owns one query of one head, and runs an online softmax over its
// keys, one at a time. Argument i of (query, key, value, attn_mask, is_causal, scale, enable_gqa)
// is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a number. None is an absent
// tensor, and NaN.
#include <cfloat>
#include <cmath>

#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

constexpr int kLanes = 32, kDim = 128, kColumns = kDim / kLanes;  // of each lane

// The lane's column c of a row of a [batch, heads, rows, kDim] tensor.
__device__ int64_t place(const Tensor& t, int batch, int head, int row, int c) {
  return batch * t.stride[0] + head * t.stride[1] + row * t.stride[2] +
         (c * kLanes + threadIdx.x) * t.stride[3];
}

__global__ void kernel(Tensor query, Tensor key, Tensor value, Tensor out, float scale) {
  const int batch = blockIdx.x, head = blockIdx.y, row = blockIdx.z;
  const int kv_head = head / (query.size[1] / key.size[1]);
  float q[kColumns], sum[kColumns] = {}, maximum = -FLT_MAX, total = 0;
  for (int c = 0; c < kColumns; ++c) q[c] = load(query, place(query, batch, head, row, c));

  for (int j = 0; j < key.size[2]; ++j) {
    float score = 0;
    for (int c = 0; c < kColumns; ++c) score += q[c] * load(key, place(key, batch, kv_head, j, c));
    for (int lanes = 1; lanes < kLanes; lanes *= 2) score += __shfl_xor_sync(~0u, score, lanes);
    score = __fmul_rn(score, scale);  // fused into the next lines, it would not equal its maximum
    const float next = fmaxf(maximum, score);
    const float shrink = expf(maximum - next), weight = expf(score - next);
    maximum = next;
    total = total * shrink + weight;
    for (int c = 0; c < kColumns; ++c) {
      sum[c] = sum[c] * shrink + weight * load(value, place(value, batch, kv_head, j, c));
    }
  }
  for (int c = 0; c < kColumns; ++c) store(out, place(out, batch, head, row, c), sum[c] / total);
}

void run(const Call& call) {
  const Tensor &query = call.inputs[0], &key = call.inputs[1], &value = call.inputs[2];
  decline_unless(query.size[3] == kDim, "it takes heads of 128");
  decline_unless(!call.inputs[3].present() && !call.scalars[4], "it masks nothing");
  const float scale = std::isnan(call.scalars[5]) ? 1 / std::sqrt(kDim) : call.scalars[5];
  const dim3 grid(query.size[0], query.size[1], query.size[2]);
  launch<kernel>(call, {.grid = grid, .block = kLanes}, query, key, value, call.outputs[0], scale);
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
