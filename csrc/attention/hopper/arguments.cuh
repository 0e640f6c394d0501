// One attention call, as the kernels receive it.
#pragma once

#include "attention/cap.cuh"
#include "attention/dropout.cuh"
#include "attention/head_tiles.cuh"
#include "attention/hopper/softmax.cuh"
#include "attention/packing.cuh"
#include "attention/tile_map.cuh"

namespace cookbook::hopper {

// The output, for stores that bypass the copy engine.
struct OutputRows {
  Element* data;
  int64_t batch_stride, head_stride, row_stride;
  int columns;
};

struct Arguments {
  CUtensorMap queries, keys, values, output;
  float2* statistics;  // each row's reference and sum, for the backward pass; may be null
  Mask mask;
  Scale scale;
  int heads;
  int heads_per_key_head;
  Sequence whole;  // every sequence, unless they are packed

  // Each of these is set only where its feature is compiled in.
  OutputRows output_rows;
  TileMap tile_map;
  Packing packing;
  Cap cap;
  Dropout dropout;
  const float* sinks;  // a logit for each head

  // Inputs: q, k, v, mask; then, with any feature: sinks, query offsets, key offsets, seed.
  // Outputs: out, statistics; then a workspace, for a tile map or a packing.
  // Scalars: scale, causal; then, with any feature: the window's left and right, cap, dropout rate.
  static Arguments of(const Call& call) {
    const Tensor &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
    const Tensor &out = call.outputs[0], &statistics = call.outputs[1];
    const double scale = call.scalars[0];
    const Window window =
        Features::kWindow ? Window::of(call.scalars[2], call.scalars[3]) : Window{};
    const Sequence whole = Sequence::whole(q, k, window);
    const Mask mask = Mask::of(call.inputs[3], whole.queries, whole.keys, call.scalars[1] != 0);
    Arguments arguments{
        .queries = head_map(q, kRowTile),
        .keys = head_map(k, Config::kKeyTile),
        .values = head_map(v, Config::kKeyTile),
        .output = head_map(out, kWarpRows),
        .statistics = statistics.present() ? statistics.as<float2>() : nullptr,
        .mask = mask,
        .scale = Scale::of(scale, mask.is_additive()),
        .heads = static_cast<int>(q.size[1]),
        .heads_per_key_head = static_cast<int>(q.size[1] / k.size[1]),
        .whole = whole,
        .output_rows = {out.as<Element>(), out.stride[0], out.stride[1], out.stride[2],
                        int(out.size[3])},
    };
    if constexpr (Mask::kKind == MaskKind::kTiles) {
      Workspace workspace(call.outputs[2]);
      arguments.tile_map = TileMap::of(mask, q, workspace);
    }
    if constexpr (Features::kPacked) {
      Workspace workspace(call.outputs[2]);
      arguments.packing = Packing::of(call.inputs[5], call.inputs[6], whole, window, whole.queries,
                                      Config::kConsumers * kRowTile, workspace);
    }
    if constexpr (Features::kCap) arguments.cap = Cap::of(call.scalars[4], scale);
    if constexpr (Features::kDropout)
      arguments.dropout = Dropout::of(call.inputs[7], call.scalars[5]);
    if constexpr (Features::kSinks) arguments.sinks = call.inputs[4].as<float>();
    return arguments;
  }
};

// The rows of one warp: 16 of them, from `first_row` of their sequence.
struct WarpRows {
  const Sequence& sequence;
  int batch, head, first_row;
  bool have_owner = true;  // false outside every packed sequence

  // This thread's two.
  __device__ __forceinline__ int row(int half) const { return first_row + lane() / 4 + 8 * half; }
};

// A tile of one head: the rows from `row`, in panels that lie kPanelBytes apart in shared memory.
template <int kPanelCount, int kPanelBytes>
struct TileSource {
  static constexpr int kBytes = kPanelCount * kPanelBytes;
  HeadTiles head;
  int row;

  __device__ __forceinline__ void load(uint32_t tile, uint32_t barrier) const {
#pragma unroll
    for (int panel = 0; panel < kPanelCount; ++panel) {
      head.load(tile + panel * kPanelBytes, barrier, row, panel * kPanelColumns);
    }
  }

  __device__ __forceinline__ void prefetch() const {
#pragma unroll
    for (int panel = 0; panel < kPanelCount; ++panel) head.prefetch(row, panel * kPanelColumns);
  }
};

using QuerySource = TileSource<kPanels, kQueryPanelBytes>;
using KeySource = TileSource<kPanels, kKeyPanelBytes>;
using ValueSource = TileSource<kValuePanels, kKeyPanelBytes>;

}  // namespace cookbook::hopper
