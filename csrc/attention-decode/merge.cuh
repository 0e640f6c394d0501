// Merging partial softmaxes: first those of a block's warps, and then those of a row's splits. The
// second step is a kernel of its own, which reads a workspace, unless the splits form a cluster.
// The order is fixed, so every run gives the same bits.
#pragma once

#include "attention-decode/softmax.cuh"
#include "common/ptx/cluster_shared.cuh"
#include "common/ptx/roles.cuh"

namespace cookbook::decode {

constexpr int kRowVectors = kHeadDim / Part::kColumns;

// Rows of parts in shared memory: a set from each warp that has keys of its own, then the block's.
struct SharedParts {
  // With 8 floats beyond the head, the rows that a warp writes at once lie in different banks.
  static constexpr int kRowFloats = kHeadDim + 8;
  static constexpr int kOfBlock = kKeyWarps == 1 ? 0 : kKeyWarps;
  static constexpr int kBytes = (kOfBlock + 1) * kRows * kRowFloats * sizeof(float);

  float* floats;
  __device__ float* at(int set, int row) const { return floats + (set * kRows + row) * kRowFloats; }
};

__device__ __forceinline__ void share_part(const Job& job, const RunningSoftmax& softmax,
                                           Output& out, SharedParts parts) {
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    float sum = softmax.sum[r];
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    if (row_in_block(r) >= job.rows) continue;
    float* part = parts.at(warp_index() / kRowWarps, row_in_block(r));
#pragma unroll
    for (int c = 0; c < Output::kLaneColumns; c += 2) {
      *reinterpret_cast<float2*>(part + Output::column(c)) = {out.at(r, c), out.at(r, c + 1)};
    }
    if (lane_index() % kQuad == 0) {
      *reinterpret_cast<float2*>(part + kHeadDim) = {softmax.largest[r], sum};
    }
  }
}

// Calls visit(part, row, column) with the merged parts of the block's warps.
template <class Visit>
__device__ __forceinline__ void merge_warps(const Job& job, SharedParts parts, Visit visit) {
  // Few rows are spread over all threads. Of many, a thread takes several columns of each.
  constexpr int kRowThreads = std::min(kRowVectors, kLanes / kRowWarps);
  __syncthreads();
#pragma unroll 1
  for (int row = threadIdx.x / kRowThreads; row < job.rows; row += kThreads / kRowThreads) {
#pragma unroll
    for (int first = 0; first < kRowVectors; first += kRowThreads) {
      const int column = (first + threadIdx.x % kRowThreads) * Part::kColumns;
      Part of_warps[kKeyWarps];
#pragma unroll
      for (int warp = 0; warp < kKeyWarps; ++warp) {
        of_warps[warp] = Part::load(parts.at(warp, row), column, kHeadDim);
      }
      visit(Part::merged(of_warps), row, column);
    }
  }
}

// Neighbouring lanes, `a.sharers` of them, share out the splits of the same four columns, and all
// get the result. Called by whole warps; lanes that have no columns pass 0 for `splits`.
template <class Load>
__device__ __forceinline__ Part merge_splits(const Arguments& a, int splits, Load load) {
  Part total;
#pragma unroll 1
  for (int first = a.sharers.remainder(threadIdx.x); first < splits;
       first += kPartsInFlight * a.sharers) {
    Part parts[kPartsInFlight + 1] = {total};
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      if (const int split = first + i * a.sharers; split < splits) parts[i + 1] = load(split);
    }
    total = Part::merged(parts);
  }
  return total.merged_across(a.sharers);
}

// A block's rank in its cluster is its split. Each finishes a share of the cluster's rows.
__device__ __forceinline__ void merge_in_cluster(const Arguments& a, const Job& job,
                                                 SharedParts parts) {
  if constexpr (kKeyWarps > 1) {
    merge_warps(job, parts, [&](const Part& part, int row, int column) {
      part.store(parts.at(SharedParts::kOfBlock, row), column, kHeadDim);
    });
  }
  ptx::cluster_sync_shared();
  // Warps take turns across the blocks, so that a few rows still spread over all of them.
  const int step = a.sharers.quotient(kLanes);
#pragma unroll 1
  for (int first = (warp_index() * a.splits + job.split) * step; first < job.rows * kRowVectors;
       first += kWarps * a.splits * step) {
    const unsigned vector = first + a.sharers.quotient(lane_index());
    const int row = vector / kRowVectors, column = vector % kRowVectors * Part::kColumns;
    const bool exists = row < job.rows && column < a.dim;
    const Part total = merge_splits(a, exists ? a.splits : 0, [&](int split) {
      const float* theirs = ptx::in_block(parts.at(SharedParts::kOfBlock, row), split);
      return Part::load(theirs, column, kHeadDim);
    });
    if (exists && a.sharers.remainder(threadIdx.x) == 0) total.finish(a, job.row(a, row), column);
  }
  // A block's shared memory must outlast the others' reads of it.
  ptx::cluster_arrive_relaxed();
  ptx::cluster_wait();
}

// Called by the whole block, once nothing else uses the memory of `parts`.
__device__ __forceinline__ void finish_block(const Arguments& a, const Job& job,
                                             const RunningSoftmax& softmax, Output& out,
                                             SharedParts parts) {
  share_part(job, softmax, out, parts);
  if constexpr (kMergesInCluster) {
    if (a.is_cluster()) return merge_in_cluster(a, job, parts);
  }
  merge_warps(job, parts, [&](const Part& part, int row, int column) {
    if (column >= a.dim) return;
    if (kSplitsKeys && a.partials) {
      part.store(a.partial(a.index_of(job.row(a, row)), job.split), column, a.dim);
    } else {
      part.finish(a, job.row(a, row), column);
    }
  });
}

__global__ void __launch_bounds__(kThreads) merge_workspace(const __grid_constant__ Arguments a) {
  if constexpr (kLaunchesEarly) ptx::let_next_kernel_launch();
  const unsigned vector =
      blockIdx.x * a.sharers.quotient(kThreads) + a.sharers.quotient(threadIdx.x);
  const int index = vector / kRowVectors, column = vector % kRowVectors * Part::kColumns;
  const int head = a.queries.quotient(index);
  const Row row{a.heads.quotient(head), a.heads.remainder(head), a.queries.remainder(index)};
  const bool exists = row.sequence < a.batch && column < a.dim;
  if constexpr (kLaunchesEarly) {
    if (exists) ptx::wait_for_previous_kernel();  // the test keeps the arithmetic above before it
  }

  const Part total = merge_splits(a, exists ? a.splits : 0, [&](int split) {
    return Part::load(a.partial(index, split), column, a.dim);
  });
  if (exists && a.sharers.remainder(threadIdx.x) == 0) total.finish(a, row, column);
}

inline void launch_merge(const Call& call, const Arguments& a) {
  const int64_t vectors = int64_t{a.batch} * a.heads * a.queries * kRowVectors;
  require(vectors < kNoLimit, "the output is too large for its keys to be split");
  const Launch shape{.grid = unsigned(ceil_div(vectors * a.sharers, kThreads)),
                     .block = kThreads,
                     .overlap_previous = kLaunchesEarly};
  launch<merge_workspace>(call, shape, a);
}

}  // namespace cookbook::decode
