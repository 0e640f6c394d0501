// Sequences that lie end to end, whose offsets only the GPU knows. One small block reads those,
// cuts each sequence into parts and sorts the parts by their cost; the main kernel works through
// that list. The host never learns a length, so it never waits, and a CUDA graph can be replayed
// on other offsets.
#pragma once

#include "attention/sequence.cuh"
#include "attention/workspace.cuh"
#include "common/ptx/roles.cuh"

namespace cookbook {

struct alignas(8) Part {
  int sequence;
  int index;  // within it
};

struct Packing {
  // The rows before the first offset and after the last belong to nobody, but need their zeros. So
  // each end gets two more sequences: one of queries with no keys, and one of keys with no queries.
  static constexpr int kAddedAtEachEnd = 2;

  const int *query_offsets, *key_offsets;
  int given;  // sequences
  int query_rows, key_rows;
  Window window;

  // What `plan_packing` writes.
  struct Summary {
    int parts;
    bool offsets_make_sense;  // if not, no row belongs to a sequence
  }* summary;
  Sequence* sequences;
  Part* parts;
  int most_parts;

  // A part has `part_rows` of the tensors' `rows` rows, except for one in each sequence.
  static Packing of(const Tensor& query_offsets, const Tensor& key_offsets, const Sequence& whole,
                    Window window, int rows, int part_rows, Workspace& workspace) {
    for (const Tensor* offsets : {&query_offsets, &key_offsets}) {
      require(offsets->dtype == DType::kInt32 && offsets->rank == 1 && offsets->size[0] > 0 &&
                  (offsets->size[0] == 1 || offsets->stride[0] == 1) &&
                  offsets->size[0] == query_offsets.size[0] && offsets->size[0] < kLengthLimit / 2,
              "the offsets must be contiguous int32 vectors of one length");
    }
    Packing packing{query_offsets.as<int>(),
                    key_offsets.as<int>(),
                    int(query_offsets.size[0] - 1),
                    whole.queries,
                    whole.keys,
                    window};
    packing.most_parts = rows / part_rows + packing.count();
    packing.summary = workspace.take<Summary>(1);
    packing.sequences = workspace.take<Sequence>(packing.count());
    packing.parts = workspace.take<Part>(packing.most_parts);
    return packing;
  }

  __host__ __device__ int count() const { return given + 2 * kAddedAtEachEnd; }

  __device__ bool offsets_rise_at(int index) const {
    const auto rise = [&](const int* offsets, int rows) {
      return 0 <= offsets[index] && offsets[index] <= (index < given ? offsets[index + 1] : rows);
    };
    return rise(query_offsets, query_rows) && rise(key_offsets, key_rows);
  }

  __device__ Sequence read(int sequence, bool offsets_make_sense) const {
    // `late` is 1 for the keys, whose added sequence comes second at each end.
    const auto span = [&](const int* offsets, int rows, int late) {
      const auto start = [&](int index) {
        if (index <= late) return 0;
        if (index > given + kAddedAtEachEnd + late) return rows;
        return offsets_make_sense ? offsets[min(max(index - kAddedAtEachEnd, 0), given)] : 0;
      };
      return Span{start(sequence), start(sequence + 1)};
    };
    return Sequence::of(span(query_offsets, query_rows, 0), span(key_offsets, key_rows, 1), window);
  }
};

constexpr int kPlanThreads = 512;
constexpr int kCostClasses = 256;

// Class 0 is the dearest. A float's top bits are a logarithm, with 16 steps to each doubling.
__device__ __forceinline__ int cost_class(int cost) {
  const int steps = (__float_as_int(float(cost + 1)) - __float_as_int(1.f)) >> 19;
  return Features::kLongestFirst ? max(0, kCostClasses - 1 - steps) : 0;
}

// Turns each class's count into its first place in the list. Called by one warp.
__device__ __forceinline__ int start_classes(int (&classes)[kCostClasses]) {
  const int lane = threadIdx.x;
  int total = 0;
  for (int first = 0; first < kCostClasses; first += 32) {
    const int own = classes[first + lane];
    int through = own;
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(~0u, through, distance);
      if (lane >= distance) through += before;
    }
    classes[first + lane] = total + through - own;
    total += __shfl_sync(~0u, through, 31);
  }
  return total;
}

// A counting sort. `cutter` gives a sequence's number of `parts` and the `cost` of each, and may
// `note` more of it. Parts of one sequence that cost the same stay in their order.
template <class Cutter>
__global__ void __launch_bounds__(kPlanThreads)
    plan_packing(const __grid_constant__ Packing packing, const Cutter cutter) {
  __shared__ int classes[kCostClasses];
  if (threadIdx.x < kCostClasses) classes[threadIdx.x] = 0;
#if __CUDA_ARCH__ >= 900
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_launch();
#endif

  bool rise = true;
  for (int index = threadIdx.x; index <= packing.given; index += kPlanThreads) {
    rise &= packing.offsets_rise_at(index);
  }
  const bool offsets_make_sense = __syncthreads_and(rise);

  for (int index = threadIdx.x; index < packing.count(); index += kPlanThreads) {
    const Sequence sequence = packing.read(index, offsets_make_sense);
    packing.sequences[index] = sequence;
    cutter.note(index, sequence);
    for (int part = 0; part < cutter.parts(sequence); ++part) {
      atomicAdd(&classes[cost_class(cutter.cost(sequence, part))], 1);
    }
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    const int parts = start_classes(classes);
    if (threadIdx.x == 0) *packing.summary = {parts, offsets_make_sense};
  }
  __syncthreads();

  for (int index = threadIdx.x; index < packing.count(); index += kPlanThreads) {
    const Sequence sequence = packing.read(index, offsets_make_sense);
    for (int part = 0; part < cutter.parts(sequence); ++part) {
      packing.parts[atomicAdd(&classes[cost_class(cutter.cost(sequence, part))], 1)] = {index,
                                                                                        part};
    }
  }
}

// Only Hopper and later cards can `overlap` it with the previous kernel.
template <class Cutter>
void launch_plan(const Call& call, const Packing& packing, const Cutter& cutter,
                 bool overlap = true) {
  launch<plan_packing<Cutter>>(
      call, {.grid = 1, .block = kPlanThreads, .overlap_previous = overlap}, packing, cutter);
}

}  // namespace cookbook
