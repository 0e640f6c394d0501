// The caller's mask. Every attention kernel, forward or backward, reads it through this one type;
// how it then hides a score depends on its own layout of registers.
#pragma once

#include "common/launch.cuh"

namespace cookbook {

enum class MaskKind {
  kNone,
  kKeys,     // boolean and the same for every query, as padding is
  kGeneral,  // with an entry for each score: additive or, below Hopper, boolean
  kTiles,    // boolean with an entry for each score, and read through tile_map.cuh
};

// An entry of a boolean mask. Any byte but 0 is true, whereas C++ may assume that a bool is 0 or 1.
using Flag = uint8_t;

// Keys from `end` on are hidden from every query; the tensor hides none before `clear`.
struct KeyRange {
  int clear;
  int end;
};

struct Mask {
  static constexpr MaskKind kKind = MaskKind{MASK};

  // A [batch, heads, queries, keys] tensor, in which any stride may be 0.
  const char* data;
  int64_t batch_bytes, head_bytes, query_bytes, key_bytes;
  DType dtype;
  bool loads_pairs;  // two neighbouring keys' entries can be read at once
  bool loads_sixteen_bytes;
  bool causal;  // for kernels that are not compiled for one answer
  int queries, keys;

  static Mask of(const Tensor& tensor, int queries, int keys, bool causal) {
    Mask mask{.dtype = tensor.dtype, .causal = causal, .queries = queries, .keys = keys};
    if (!tensor.present()) return mask;
    const int64_t size = mask.is_boolean() ? 1 : tensor.dtype == DType::kFloat ? 4 : 2;
    const auto bytes = [&](int axis) {
      return tensor.size[axis] > 1 ? tensor.stride[axis] * size : 0;
    };
    mask.data = tensor.as<char>();
    mask.batch_bytes = bytes(0);
    mask.head_bytes = bytes(1);
    mask.query_bytes = bytes(2);
    mask.key_bytes = bytes(3);
    const int64_t starts = reinterpret_cast<int64_t>(tensor.data) | bytes(0) | bytes(1) | bytes(2);
    mask.loads_pairs = bytes(3) == size && starts % (2 * size) == 0;
    mask.loads_sixteen_bytes = bytes(3) == size && starts % 16 == 0;
    return mask;
  }

  __device__ __forceinline__ bool is_causal() const { return causal; }

  // Of the keys before `end`, those that the queries before `end_query` see end here.
  __device__ __forceinline__ int end_key(int end_query, int end) const {
    return is_causal() ? min(end, end_query) : end;
  }

  __host__ __device__ bool is_boolean() const { return dtype == DType::kBool; }
  bool is_additive() const { return dtype != DType::kAbsent && !is_boolean(); }

  __device__ __forceinline__ const char* of_head(int batch, int head) const {
    return data + batch * batch_bytes + head * head_bytes;
  }

  // `Entry` is Flag, float or the element type, as `dtype` says.
  template <class Entry>
  __device__ __forceinline__ Entry entry(const char* head, int query, int key) const {
    return *reinterpret_cast<const Entry*>(head + query * query_bytes + key * key_bytes);
  }

  // For a mask of keys.
  __device__ __forceinline__ bool shows(const char* head, int key) const {
    return entry<Flag>(head, 0, key) != 0;
  }

  // Called by a whole warp. Key padding comes out as clear == end, and is never read again.
  __device__ __forceinline__ KeyRange key_range(int batch, int head) const {
    if constexpr (kKind == MaskKind::kNone || kKind == MaskKind::kTiles) return {keys, keys};
    if constexpr (kKind == MaskKind::kGeneral) return {0, keys};
    const char* entries = of_head(batch, head);
    int clear = keys, end = 0;
#pragma unroll 4
    for (int key = threadIdx.x % 32; key < keys; key += 32) {
      const bool visible = shows(entries, key);
      end = visible ? key + 1 : end;
      clear = visible ? clear : min(clear, key);
    }
    return {__reduce_min_sync(~0u, clear), __reduce_max_sync(~0u, end)};
  }
};

}  // namespace cookbook
