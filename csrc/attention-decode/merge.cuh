// Merging partial softmaxes: those of a block's warps through shared memory, and then those of a
// row's splits through the workspace, in a second kernel. The order is fixed, so every run gives
// the same bits.
#pragma once

#include "attention-decode/softmax.cuh"
#include "common/ptx/roles.cuh"

namespace cookbook::decode {

// With 8 floats beyond the head, the rows that a warp writes at once lie in different banks.
constexpr int kPartFloats = kHeadDim + 8;
constexpr int kPartsBytes = kKeyWarps * kRows * kPartFloats * sizeof(float);

// Called by the whole block, once nothing else uses `shared`.
__device__ __forceinline__ void merge_warps(const Arguments& a, const Job& job,
                                            RunningSoftmax& softmax, Output& out, float* shared) {
  const auto part_of = [&](int warp, int row) {
    return shared + (warp * kRows + row) * kPartFloats;
  };
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    float sum = softmax.sum[r];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if (row_in_block(r) >= job.rows) continue;
    float* part = part_of(warp_index() / kRowWarps, row_in_block(r));
#pragma unroll
    for (int c = 0; c < Output::kLaneColumns; c += 2) {
      *reinterpret_cast<float2*>(part + Output::column(c)) = {out.at(r, c), out.at(r, c + 1)};
    }
    if (lane_index() % kQuad == 0) {
      *reinterpret_cast<float2*>(part + kHeadDim) = {softmax.largest[r], sum};
    }
  }
  __syncthreads();

  // Eight threads take a row, so each finds where it goes once for several columns.
  constexpr int kRowThreads = 8, kStep = kRowThreads * Part::kColumns;
#pragma unroll 1
  for (int row = threadIdx.x / kRowThreads; row < job.rows; row += kThreads / kRowThreads) {
    const int head = job.head_of(a, row), query = job.query_of(a, row);
#pragma unroll
    for (int first = 0; first < kHeadDim; first += kStep) {
      const int column = first + threadIdx.x % kRowThreads * Part::kColumns;
      Part part = Part::load(part_of(0, row), column, kHeadDim);
#pragma unroll
      for (int warp = 1; warp < kKeyWarps; ++warp) {
        part.merge(Part::load(part_of(warp, row), column, kHeadDim));
      }
      if (column >= a.dim) continue;
      if (a.splits == 1) {
        part.finish(a, job.sequence, head, query, column);
      } else {
        part.store(a.partial(a.row_index(job.sequence, head, query), job.split), column, a.dim);
      }
    }
  }
}

constexpr int kPartsInFlight = 4;

// Four columns of a row go to `sharers` neighbouring lanes, which share out its splits.
__global__ void __launch_bounds__(kThreads)
    merge_splits(const __grid_constant__ Arguments a, unsigned sharers, unsigned rows) {
  if constexpr (kLaunchesEarly) ptx::let_next_kernel_launch();
  const unsigned vector = blockIdx.x * (kThreads / sharers) + threadIdx.x / sharers;
  const unsigned sharer = threadIdx.x % sharers, across = a.dim / Part::kColumns;
  const unsigned row = vector / across, column = vector % across * Part::kColumns;
  const int query = row % a.queries, head = row / a.queries % a.heads;
  const int sequence = row / a.queries / a.heads, splits = row < rows ? a.splits : 0;
  if constexpr (kLaunchesEarly) ptx::wait_for_previous_kernel();

  Part total;
  for (int first = sharer; first < splits; first += kPartsInFlight * sharers) {
    Part parts[kPartsInFlight];
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const int split = first + i * sharers;
      if (split < splits) parts[i] = Part::load(a.partial(row, split), column, a.dim);
    }
#pragma unroll
    for (const Part& part : parts) total.merge(part);
  }
  for (int distance = 1; distance < sharers; distance *= 2) {
    const auto theirs = [&](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
    const float4 out = total.out;
    total.merge({{theirs(out.x), theirs(out.y), theirs(out.z), theirs(out.w)},
                 theirs(total.largest),
                 theirs(total.sum)});
  }
  if (row < rows && sharer == 0) total.finish(a, sequence, head, query, column);
}

inline void launch_merge(const Call& call, const Arguments& a) {
  unsigned sharers = 1;
  while (sharers < kLanes && sharers * kPartsInFlight < a.splits) sharers *= 2;
  const int64_t rows = int64_t{a.batch} * a.heads * a.queries;
  const int64_t vectors = rows * a.dim / Part::kColumns;
  require(vectors < kNoLimit, "the output is too large for its keys to be split");
  const Launch shape{.grid = unsigned(ceil_div(vectors * sharers, kThreads)),
                     .block = kThreads,
                     .overlap_previous = kLaunchesEarly};
  launch<merge_splits>(call, shape, a, sharers, unsigned(rows));
}

}  // namespace cookbook::decode
