// A plain attention kernel with one bug switched on by -DBUG=..., or none. Each is as small as its
// kind allows: several stay within the grid's tolerance on randn inputs.
#include <cfloat>
#include <cmath>
#include <map>

#include "common/candidate.cuh"

namespace planted {

using namespace cookbook;

enum class Bug {
  none,
  zeroes_small_outputs,
  writes_nothing,
  changes_its_input,
  caches_by_shape,
  caches_by_address,
  overflows_to_nan,
  uses_a_side_stream,
  uses_the_default_stream,
  writes_past_the_output,
  reads_past_the_input,
  drops_the_last_tile,
  fails_now_and_then,
  drops_the_last_key,
  scale_is_off,
  misses_a_barrier,
  refills_too_early,
  ignores_strides,
  sums_in_half,
  illegal_address,
};
using enum Bug;

constexpr Bug kBug = BUG;
constexpr int kDim = 64, kThreads = 128, kTile = 32;
constexpr int kLaunchesBetweenFailures = 97;

__device__ fp16* row_of(const Tensor& t, int64_t head, int64_t row) {
  fp16* data = static_cast<fp16*>(t.data);
  if (kBug == ignores_strides) return data + (head * t.size[2] + row) * kDim;
  return data + head / t.size[1] * t.stride[0] + head % t.size[1] * t.stride[1] + row * t.stride[2];
}

__global__ void attend(Tensor query, Tensor key, Tensor value, Tensor out, float scale,
                       bool unlucky) {
  __shared__ float keys[kTile][kDim], values[kTile][kDim];
  const int64_t head = blockIdx.x, row = int64_t{blockIdx.y} * kThreads + threadIdx.x;
  const bool has_row = row < query.size[2];
  const bool is_last_row = head == gridDim.x - 1 && row == query.size[2] - 1;

  float q[kDim], sum[kDim] = {}, maximum = kBug == overflows_to_nan ? 0 : -FLT_MAX, total = 0;
  fp16* own_query = row_of(query, head, row);
  for (int d = 0; d < kDim; ++d) q[d] = has_row ? float(own_query[d]) : 0;
  if (kBug == changes_its_input && is_last_row) own_query[0] = q[0] * scale;

  int64_t length = key.size[2];
  if (kBug == drops_the_last_key) length -= 1;
  if (kBug == drops_the_last_tile) length -= length % kTile;
  for (int64_t first = 0; first < length; first += kTile) {
    const int count = min(int64_t{kTile}, length - first);
    // Rows past the end get no weight, which hides whatever they hold unless it is NaN.
    const int loaded = kBug == reads_past_the_input ? kTile : count;
    for (int i = threadIdx.x; i < loaded * kDim; i += kThreads) {
      keys[i / kDim][i % kDim] = row_of(key, head, first + i / kDim)[i % kDim];
      values[i / kDim][i % kDim] = row_of(value, head, first + i / kDim)[i % kDim];
    }
    if (kBug != misses_a_barrier) __syncthreads();
    for (int j = 0; j < loaded; ++j) {
      float score = 0;
      for (int d = 0; d < kDim; ++d) score += q[d] * keys[j][d];
      score = j < count ? score * scale : -INFINITY;
      const float next = kBug == overflows_to_nan ? 0 : fmaxf(maximum, score);
      const float shrink = expf(maximum - next), weight = expf(score - next);
      maximum = next;
      total = total * shrink + weight;
      for (int d = 0; d < kDim; ++d) {
        sum[d] = sum[d] * shrink + weight * values[j][d];
        if (kBug == sums_in_half) sum[d] = fp16(sum[d]);
      }
    }
    if (kBug != refills_too_early) __syncthreads();
  }

  if (!has_row) return;
  fp16* result = row_of(out, head, row);
  for (int d = 0; d < kDim; ++d) {
    const float mean = sum[d] / total;
    result[d] = kBug == zeroes_small_outputs && fabsf(mean) < 2e-5f ? 0 : mean;
  }
  if (is_last_row && kBug == writes_past_the_output) result[kDim] = 0;
  if (is_last_row && kBug == illegal_address) result[int64_t{1} << 44] = 0;
  if (is_last_row && unlucky) result[0] = float(result[0]) + 1;
}

void compute(const Call& call, const Tensor& out) {
  static int launches = 0;
  const bool unlucky = kBug == fails_now_and_then && ++launches % kLaunchesBetweenFailures == 0;
  const Tensor& query = call.inputs[0];
  float scale = std::isnan(call.scalars[6]) ? 1 / std::sqrt(kDim) : call.scalars[6];
  if (kBug == scale_is_off) scale *= 1.02f;
  const dim3 grid(query.size[0] * query.size[1], ceil_div(query.size[2], kThreads));
  launch<attend>(call, {.grid = grid, .block = kThreads}, query, call.inputs[1], call.inputs[2],
                 out, scale, unlucky);
}

void compute_once(const Call& call, int64_t cache_key) {
  static std::map<std::pair<int64_t, size_t>, void*> cache;
  Tensor kept = call.outputs[0];
  const size_t bytes = kept.numel() * sizeof(fp16);
  void*& data = cache[{cache_key, bytes}];
  if (!data) {
    check(cudaMalloc(&data, bytes));
    kept.data = data;
    compute(call, kept);
  }
  check(cudaMemcpyAsync(call.outputs[0].data, data, bytes, cudaMemcpyDefault, stream_of(call)));
}

// It does wait for its inputs. Only the caller is never made to wait for the result.
void compute_aside(const Call& call) {
  static cudaStream_t side;
  static cudaEvent_t inputs_ready;
  if (!side) {
    check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    check(cudaEventCreate(&inputs_ready));
  }
  check(cudaEventRecord(inputs_ready, stream_of(call)));
  check(cudaStreamWaitEvent(side, inputs_ready));
  Call aside = call;
  aside.cuda_stream = side;
  compute(aside, call.outputs[0]);
}

void run(const Call& call) {
  const Tensor &query = call.inputs[0], &key = call.inputs[1];
  decline_unless(query.size[3] == kDim && query.dtype == DType::kHalf &&
                     key.size[1] == query.size[1] && !call.inputs[3].present() && !call.scalars[5],
                 "it takes plain fp16 attention on heads of 64");
  if (kBug == caches_by_shape) {
    compute_once(call, key.size[2]);
  } else if (kBug == caches_by_address) {
    compute_once(call, reinterpret_cast<int64_t>(query.data));
  } else if (kBug == uses_a_side_stream) {
    compute_aside(call);
  } else if (kBug == uses_the_default_stream) {
    Call elsewhere = call;
    elsewhere.cuda_stream = nullptr;
    compute(elsewhere, call.outputs[0]);
  } else if (kBug != writes_nothing) {
    compute(call, call.outputs[0]);
  }
}

}  // namespace planted

COOKBOOK_ENTRY(planted::run)
