// One attention call, as the kernels receive it.
#pragma once

#include <climits>

#include "attention/hopper/masking.cuh"
#include "attention/hopper/softmax.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::hopper {

struct Arguments {
  CUtensorMap queries, keys, values, output;
  float2* statistics;  // each row's reference and sum, for the backward pass; may be null
  Mask mask;
  Scale scale;
  int heads;
  int heads_per_key_head;

  static Arguments of(const Call& call) {
    const Tensor &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
    const Tensor &out = call.outputs[0], &statistics = call.outputs[1];
    require(q.size[2] < INT_MAX / 2 && k.size[2] < INT_MAX / 2, "a sequence is too long");
    const Mask mask = Mask::of(call.inputs[3], q.size[2], k.size[2], Config::kCausal);
    return {
        .queries = tile_map(q, kRowTile),
        .keys = tile_map(k, Config::kKeyTile),
        .values = tile_map(v, Config::kKeyTile),
        .output = tile_map(out, kWarpRows),
        .statistics = statistics.present() ? statistics.as<float2>() : nullptr,
        .mask = mask,
        .scale = Scale::of(call.scalars[0], mask.is_additive()),
        .heads = static_cast<int>(q.size[1]),
        .heads_per_key_head = static_cast<int>(q.size[1] / k.size[1]),
    };
  }
};

// A tile of one head: the rows from `row`.
struct TileSource {
  const CUtensorMap& map;
  int batch, head, row;

  template <int kPanelBytes>
  __device__ __forceinline__ void load(uint32_t tile, uint32_t barrier) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_load(tile + panel * kPanelBytes, map, barrier, panel * kPanelColumns, row, head,
                    batch);
    }
  }

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_prefetch(map, panel * kPanelColumns, row, head, batch);
    }
  }
};

}  // namespace cookbook::hopper
