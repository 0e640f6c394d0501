// Divides a warp's rows by their sums, and writes them out.
#pragma once

#include "attention/tiled/job.cuh"
#include "attention/tiled/softmax.cuh"
#include "attention/tiled/tile.cuh"

namespace cookbook::attention {

// What a finished row comes to: its weights are exp(logit - reference), and have this sum.
struct RowEnd {
  float reference, sum;
  float factor = 1;  // of its output

  __device__ __forceinline__ void add_sink(float sink) {
    if (sink == -INFINITY) return;
    const float raised = sum == 0 ? sink : fmaxf(reference, sink);
    factor = sum == 0 ? 0 : ptx::exp2((reference - raised) * ptx::kLog2E);
    sum = fmaf(sum, factor, ptx::exp2((sink - raised) * ptx::kLog2E));
    reference = raised;
  }

  __device__ __forceinline__ void finish(const Extras& extras, const Job& job) {
    if (sum == 0) reference = 0;  // nothing to attend to
    if (Config::kBanded && extras.sinks && job.has_owner) add_sink(extras.sinks[job.head]);
    if (Config::kCapOrDropout && extras.has_dropout) factor *= extras.dropout.rescale;
    factor = sum == 0 ? 0 : __fdividef(factor, sum);
    // The host cannot raise an error on offsets that it never sees.
    if (Config::kBanded && extras.is_packed && !extras.packing.summary->offsets_make_sense) {
      factor = NAN;
    }
  }
};

// The rows pass through `staging`, so that each lane stores 16 bytes at a time in place of 4.
__device__ __forceinline__ void store_rows(const Arguments& a, const Extras& extras, const Job& job,
                                           int first_query, const OnlineSoftmax& softmax,
                                           Output& out, RowSums& sums, Tile staging) {
  const int first_row = job.sequence.query_start + first_query;
  const int rows = job.sequence.queries - first_query;
  __syncwarp();
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    RowEnd end{softmax.reference(r),
               Config::kTensorSums ? sums.at(r, 0) : sum_across<kQuad>(sums.at(r, 0))};
    end.finish(extras, job);
#pragma unroll
    for (int c = 0; c < Output::kLaneColumns; c += 2) {
      staging.pair(Output::row(r), Output::column(c)) =
          pack<Element>(out.at(r, c) * end.factor, out.at(r, c + 1) * end.factor);
    }
    if (Config::kComplete && extras.statistics && Output::column(0) == 0 && Output::row(r) < rows) {
      const int64_t head_start = (int64_t{job.batch} * a.heads + job.head) * a.queries;
      extras.statistics[head_start + first_row + Output::row(r)] = {end.reference, end.sum};
    }
  }
  __syncwarp();

  constexpr int kRowsPerPass = kWarp / kChunksPerRow;
  const int row = lane_index() / kChunksPerRow, chunk = lane_index() % kChunksPerRow;
  const int columns = Config::kComplete ? extras.value_dim : a.dim;
  const int rows_left = chunk * kChunkElements < columns ? rows - row : 0;
  Element* to =
      a.out.row(job.batch, job.head, first_row) + row * a.out.row_stride + chunk * kChunkElements;
#pragma unroll
  for (int pass = 0; pass < Config::kWarpRows; pass += kRowsPerPass) {
    const uint4 elements = staging.at(pass + row, chunk);
    if (pass < rows_left) *reinterpret_cast<uint4*>(to) = elements;
    to += kRowsPerPass * a.out.row_stride;
  }
}

}  // namespace cookbook::attention
