// Divides a warp's 16 rows by their sums and sends them to global memory. Each warp stores its
// own rows, so none waits for another.
#pragma once

#include "attention/hopper/arguments.cuh"
#include "attention/hopper/products.cuh"
#include "common/ptx/roles.cuh"

namespace cookbook::hopper {

constexpr int kValueSteps = Config::kValueDim / kStep;

// What a finished row comes to.
struct RowEnd {
  float reference, sum;
  float factor;  // of its output

  __device__ __forceinline__ static RowEnd of(const Arguments& arguments, const Output& output,
                                              const Softmax& softmax, const WarpRows& rows,
                                              int half) {
    RowEnd end{softmax.reference(half), softmax.row_sum(output, half), 1};
    if (Features::kSinks && rows.have_owner) end.add_sink(arguments.sinks[rows.head]);
    if constexpr (Features::kDropout) end.factor *= arguments.dropout.rescale;
    end.factor = end.sum == 0 ? 0 : __fdividef(end.factor, end.sum);  // 0: every key was hidden
    // The host cannot raise an error on offsets that it never sees.
    if (Features::kPacked && !arguments.packing.summary->offsets_make_sense) end.factor = NAN;
    return end;
  }

  __device__ __forceinline__ void add_sink(float sink) {
    if (sink == -INFINITY) return;
    const float raised = sum == 0 ? sink : fmaxf(reference, sink);
    factor = sum == 0 ? 0 : ptx::exp2((reference - raised) * ptx::kLog2E);
    sum = fmaf(sum, factor, ptx::exp2((sink - raised) * ptx::kLog2E));
    reference = raised;
  }
};

__device__ __forceinline__ uint32_t round_pair(const Output& output, int i,
                                               const RowEnd (&ends)[2]) {
  const float factor = ends[row_half(i)].factor;
  return pack<Element>(output[i] * factor, output[i + 1] * factor);
}

// `staging` is the warpgroup's spent query tile. It is in use until wait_for_stored_rows().
__device__ __forceinline__ void store_by_tma(const Arguments& arguments, const Output& output,
                                             const RowEnd (&ends)[2], const WarpRows& rows,
                                             uint32_t staging, int warp_in_group) {
#pragma unroll
  for (int step = 0; step < kValueSteps; ++step) {
    uint32_t fragment[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) fragment[i] = round_pair(output, 8 * step + 2 * i, ends);
    ptx::store_matrices(staging + fragment_offset(warp_in_group, step), fragment);
  }
  ptx::fence_async_proxy();
  __syncwarp();
  if (ptx::elect_one()) {
    const HeadTiles to{arguments.output, rows.batch, rows.head, rows.sequence.query_rows()};
    const uint32_t from = staging + warp_in_group * kWarpRows * kSwizzleBytes;
#pragma unroll
    for (int panel = 0; panel < kValuePanels; ++panel) {
      to.store(from + panel * kQueryPanelBytes, rows.first_row, panel * kPanelColumns);
    }
    ptx::commit_stores();
  }
}

// Among the four lanes of a row, lane l gives its pairs[m] to lane m, as that one's pairs[l].
__device__ __forceinline__ void transpose_quad(uint32_t (&pairs)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = lane() & distance;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if (low & distance) continue;
      const int high = low + distance;
      const uint32_t got = __shfl_xor_sync(~0u, is_upper ? pairs[low] : pairs[high], distance);
      pairs[low] = is_upper ? got : pairs[low];
      pairs[high] = is_upper ? pairs[high] : got;
    }
  }
}

// Wide heads leave no shared memory to stage the output in, so the lanes trade pairs of columns
// until each has 16 bytes of a row.
__device__ __forceinline__ void store_from_registers(const OutputRows& to, const Output& output,
                                                     const RowEnd (&ends)[2],
                                                     const WarpRows& rows) {
  constexpr int kColumnsAtOnce = 32;
  const int first_row = Features::kPacked ? rows.sequence.query_start : 0;
  const int own_column = lane() % 4 * 8;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Element* row = to.data + rows.batch * to.batch_stride + rows.head * to.head_stride +
                   (first_row + rows.row(half)) * to.row_stride + own_column;
    const int columns = rows.row(half) < rows.sequence.queries ? to.columns - own_column : 0;
#pragma unroll
    for (int column = 0; column < Config::kValueDim; column += kColumnsAtOnce) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[i] = round_pair(output, column / 2 + 4 * i + 2 * half, ends);
      transpose_quad(pairs);
      if (column < columns) {
        *reinterpret_cast<uint4*>(row + column) = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
  }
}

__device__ __forceinline__ void store_rows(const Arguments& arguments, const Output& output,
                                           const Softmax& softmax, const WarpRows& rows,
                                           uint32_t staging, int warp_in_group) {
  const RowEnd ends[2] = {RowEnd::of(arguments, output, softmax, rows, 0),
                          RowEnd::of(arguments, output, softmax, rows, 1)};
  if constexpr (Config::kWide) {
    store_from_registers(arguments.output_rows, output, ends, rows);
  } else {
    store_by_tma(arguments, output, ends, rows, staging, warp_in_group);
  }

  if (arguments.statistics == nullptr || lane() % 4 != 0) return;
  float2* statistics =
      arguments.statistics + (Features::kPacked ? rows.sequence.query_start : 0) +
      (int64_t{rows.batch} * arguments.heads + rows.head) * arguments.whole.queries;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = rows.row(half);
    if (row < rows.sequence.queries) statistics[row] = {ends[half].reference, ends[half].sum};
  }
}

__device__ __forceinline__ void wait_for_stored_rows() {
  ptx::wait_for_store_reads<0>();
  __syncwarp();
}

}  // namespace cookbook::hopper
