// The formula as it is written: one kernel stores every score, a second turns each row into
// probabilities, and a third multiplies them by the values. Each thread fetches its own operands
// from global memory, and the scores, which grow with the square of the length, cross it four
// times. Expect the memory system to be the limit. It uses no shared memory: its bank conflicts
// are those of scattered global loads in the L1 cache, which has banks too.
#include "attention/arguments.cuh"
#include "attention/arithmetic.cuh"
#include "common/dot.cuh"

namespace cookbook::attention {

constexpr int kThreads = 256;

// One query of one head. Rows are numbered through the whole batch.
struct Row {
  int batch, head, query;

  __device__ Row(const Arguments& a, int64_t index)
      : batch(index / a.queries / a.heads),
        head(index / a.queries % a.heads),
        query(index % a.queries) {}
};

__device__ int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

// One thread for each score.
__global__ void store_scores(Arguments a, int64_t rows, float* scores) {
  const int64_t index = thread_index();
  if (index >= rows * a.keys) return;
  const Row row(a, index / a.keys);
  const uint4* q = reinterpret_cast<uint4*>(a.q.row(row.batch, row.head, row.query));
  const uint4* k = reinterpret_cast<uint4*>(a.k.row(row.batch, row.head, index % a.keys));
  float sum = 0;
  for (int chunk = 0; chunk < HEAD_DIM / 8; ++chunk) sum += dot<Element>(q[chunk], k[chunk]);
  scores[index] = sum * a.scale;
}

// One warp for each row.
__global__ void softmax_rows(int keys, int64_t rows, float* scores) {
  const int64_t index = thread_index() / kWarp;
  if (index >= rows) return;
  float* row = scores + index * keys;
  const int lane = threadIdx.x % kWarp;

  float largest = -INFINITY;
  for (int key = lane; key < keys; key += kWarp) largest = fmaxf(largest, row[key]);
  largest = max_across<kWarp>(largest);
  float sum = 0;
  for (int key = lane; key < keys; key += kWarp) sum += __expf(row[key] - largest);
  sum = sum_across<kWarp>(sum);
  for (int key = lane; key < keys; key += kWarp) row[key] = __expf(row[key] - largest) / sum;
}

// One thread for each element of the output.
__global__ void weigh_values(Arguments a, int64_t rows, const float* probabilities) {
  const int64_t index = thread_index() / HEAD_DIM;
  if (index >= rows) return;
  const Row row(a, index);
  const int column = threadIdx.x % HEAD_DIM;
  const Element* v = a.v.row(row.batch, row.head, 0) + column;
  float sum = 0;
  for (int key = 0; key < a.keys; ++key) {
    sum += probabilities[index * a.keys + key] * static_cast<float>(v[key * a.v.row_stride]);
  }
  a.out.row(row.batch, row.head, row.query)[column] = static_cast<Element>(sum);
}

void run(const Call& call) {
  const Arguments a(call);
  float* scores = call.outputs[2].as<float>();
  const int64_t rows = int64_t{a.batch} * a.heads * a.queries;
  const auto for_each_row = [&](int threads) {
    return Launch{dim3(narrow(ceil_div(rows * threads, kThreads))), dim3(kThreads)};
  };
  launch<store_scores>(call, for_each_row(a.keys), a, rows, scores);
  launch<softmax_rows>(call, for_each_row(kWarp), a.keys, rows, scores);
  launch<weigh_values>(call, for_each_row(HEAD_DIM), a, rows, scores);
}

}  // namespace cookbook::attention

COOKBOOK_ENTRY(cookbook::attention::run)
