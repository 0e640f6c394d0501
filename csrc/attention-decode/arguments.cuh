// A call as the kernels see it. Every tensor of vectors is [batch, heads, rows, head size].
//
//     inputs   query, key, value, mask, new_key, new_value, lengths, batch_index, starts, table
//     outputs  key, value, out, lse, workspace
//     scalars  scale, window left, window right, top_left, cap, length, splits
//
// Key and value come as outputs if the call appends to them, and otherwise as inputs.
#pragma once

#include <climits>

#include "attention-decode/config.cuh"
#include "attention-decode/divisor.cuh"
#include "common/launch.cuh"
#include "common/ptx/tma.cuh"

namespace cookbook::decode {

// Further than any key lies from any query, yet a position can be added to it.
constexpr int kNoLimit = 1 << 30;

struct Row {
  int sequence, head, query;
};

struct Vectors {
  Element* data;
  int64_t batch_stride, head_stride, row_stride;

  static Vectors of(const Tensor& t) {
    return {t.as<Element>(), t.stride[0], t.stride[1], t.stride[2]};
  }
  __device__ Element* at(int batch, int head, int row) const {
    return data + batch * batch_stride + head * head_stride + row * row_stride;
  }
};

// int32, with one entry or one row for each sequence. Its values are never trusted.
struct Indices {
  const int* data;
  int64_t batch_stride, column_stride;

  static Indices of(const Tensor& t) { return {t.as<int>(), t.stride[0], t.stride[1]}; }
  __device__ int at(int batch, int column) const {
    return data[batch * batch_stride + column * column_stride];
  }
  __device__ int at_or(int batch, int absent) const { return data ? at(batch, 0) : absent; }
};

// [batch, heads, queries, keys], boolean or additive. Any stride may be 0.
struct MaskTensor {
  const char* data;
  int64_t batch_bytes, head_bytes, query_bytes;
  int key_bytes;
  DType dtype;

  static MaskTensor of(const Tensor& t) {
    const int size = t.dtype == DType::kBool ? 1 : t.dtype == DType::kFloat ? 4 : 2;
    const int64_t* s = t.stride;
    require(t.size[3] <= 1 || s[3] * size <= INT_MAX, "a mask's keys lie too far apart");
    return {t.as<char>(), s[0] * size, s[1] * size, s[2] * size, int(s[3] * size), t.dtype};
  }
};

// A row's workspace holds, for each split, its output before the division, then its largest logit
// and its sum, padded to 16 bytes.
constexpr int kTailFloats = 4;

// Of a lane that merges splits. Further lanes share the work, so that one round fetches them all.
constexpr int kPartsInFlight = 4;

struct Arguments {
  Vectors query, key, value, new_key, new_value, out;
  MaskTensor mask;
  Indices lengths, batch_index, starts, table;
  float* lse;       // [batch, heads, queries]
  float* partials;  // [batch, heads, queries, splits, dim + kTailFloats]
  int batch, dim;
  Divisor heads, kv_heads, group, queries;
  // A cache without a table counts as one page for each sequence.
  int pages, capacity;
  Divisor page_keys;
  int length;  // of every sequence, where there are no `lengths`
  int new_keys;
  Divisor row_tiles, splits;
  Divisor sharers;  // lanes that merge the same columns; a power of two
  int left, right;  // how far a query sees to each side of its position
  bool top_left;    // the first query lies at the first key; otherwise the last at the last
  float scale, cap;
  ptx::Evict eviction;  // of the keys and values

  static Arguments of(const Call& call) {
    require(call.input_count == 10 && call.output_count == 5 && call.scalar_count == 7,
            "decoding takes 10 inputs, 5 outputs and 7 scalars");
    const Tensor *in = call.inputs, *out = call.outputs;
    const bool appends = in[4].present();
    const Tensor &query = in[0], &key = appends ? out[0] : in[1], &table = in[9];
    const int64_t capacity = key.size[2] * (table.present() ? table.size[1] : 1);
    const int64_t group = query.size[1] / key.size[1];
    require(std::max(capacity + in[4].size[2], group * query.size[2]) < kNoLimit / 2,
            "decoding takes fewer than 2^29 keys and rows");
    const unsigned splits = kSplitsKeys ? call.scalars[6] : 1;
    const int sharers = std::bit_ceil(ceil_div(splits, kPartsInFlight));
    const int row_tiles = ceil_div(group * query.size[2], kRows);
    const auto reach = [](double keys) { return keys < 0 || keys > kNoLimit ? kNoLimit : keys; };
    return {.query = Vectors::of(query),
            .key = Vectors::of(key),
            .value = Vectors::of(appends ? out[1] : in[2]),
            .new_key = Vectors::of(in[4]),
            .new_value = Vectors::of(in[5]),
            .out = Vectors::of(out[2]),
            .mask = MaskTensor::of(in[3]),
            .lengths = Indices::of(in[6]),
            .batch_index = Indices::of(in[7]),
            .starts = Indices::of(in[8]),
            .table = Indices::of(table),
            .lse = out[3].as<float>(),
            .partials = out[4].as<float>(),
            .batch = int(query.size[0]),
            .dim = int(query.size[3]),
            .heads = Divisor::of(query.size[1]),
            .kv_heads = Divisor::of(key.size[1]),
            .group = Divisor::of(group),
            .queries = Divisor::of(query.size[2]),
            .pages = int(key.size[0]),
            .capacity = int(capacity),
            .page_keys = Divisor::of(key.size[2]),
            .length = int(call.scalars[5]),
            .new_keys = int(in[4].size[2]),
            .row_tiles = Divisor::of(row_tiles),
            .splits = Divisor::of(splits),
            .sharers = Divisor::of(std::min(sharers, kLanes)),
            .left = int(reach(call.scalars[1])),
            .right = int(reach(call.scalars[2])),
            .top_left = call.scalars[3] != 0,
            .scale = float(call.scalars[0]),
            .cap = float(call.scalars[4]),
            .eviction = row_tiles == 1 ? ptx::Evict::kFirst : ptx::Evict::kNormal};
  }

  __device__ bool has_indices() const {
    return lengths.data || batch_index.data || starts.data || table.data;
  }

  // Splits that were given no workspace.
  __host__ __device__ bool is_cluster() const { return splits > 1 && !partials; }

  __device__ int64_t index_of(Row row) const {
    return (int64_t{row.sequence} * heads + row.head) * queries + row.query;
  }
  __device__ float* partial(int64_t row, int split) const {
    return partials + (row * splits + split) * (dim + kTailFloats);
  }
};

}  // namespace cookbook::decode
