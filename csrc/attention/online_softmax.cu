// The naive rung fetches every operand from global memory, and stores every score there. Here one
// kernel copies tiles of keys and values into shared memory, where a whole block reuses them, and
// a running softmax consumes each tile's scores while they are still in registers. Memory traffic
// should collapse, leaving the two products, on the CUDA cores, as the limit.
#include "attention/tiled/kernel.cuh"
#include "common/dot.cuh"

namespace cookbook::attention {

class CudaCoreProducts {
  static_assert(!Config::kTensorSums && !Config::kQueryInRegisters, "these need mma.sync");

 public:
  __device__ explicit CudaCoreProducts(Tile queries) : queries_(queries) {}

  // scores += Q Kᵀ
  __device__ __forceinline__ void score(Tile keys, Scores& scores) const {
#pragma unroll kUnrollFactor
    for (int step = 0; step < kChunksPerRow; ++step) {
      // A sum has no order, so neighbouring lanes start at different chunks, in different banks.
      const int chunk = step ^ lane_index() % 8;
      scores.for_each([&](float& score, int r, int c) {
        score +=
            dot<Element>(queries_.at(Scores::row(r), chunk), keys.at(Scores::column(c), chunk));
      });
    }
  }

  // out += P V. A row's weights are spread over a quad, whose lanes take turns to share theirs.
  __device__ __forceinline__ void weigh(Scores& weights, Tile values, Output& out, RowSums&) const {
#pragma unroll 1
    for (int owner = 0; owner < kQuad; ++owner) {
#pragma unroll
      for (int c = 0; c < Scores::kLaneColumns; ++c) {
        const int key = 2 * owner + Scores::offset(c);
        float weight[kLaneRows];
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          weight[r] = __shfl_sync(kAllLanes, weights.at(r, c), owner, kQuad);
        }
        out.for_each([&](float& sum, int r, int d) {
          const float2 pair = unpack<Element>(values.pair(key, Output::column(d - d % 2)));
          sum = fmaf(weight[r], d % 2 ? pair.y : pair.x, sum);
        });
      }
    }
  }

 private:
  Tile queries_;
};

}  // namespace cookbook::attention

COOKBOOK_ENTRY(cookbook::attention::run<cookbook::attention::CudaCoreProducts>)
