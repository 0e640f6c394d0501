// Moves tiles of one head of one sequence through the copy engine, which gives zeros for the rows
// past the sequence's end and writes none of them.
//
// Packed sequences lie end to end, so the rows past one are the next one's. Reading those would let
// its NaN in, since 0 x NaN is NaN, and writing them would destroy its results. So the tensor is
// described with three axes along its rows. The first is the one that tiles span, and each sequence
// is placed so that it ends where that axis ends. The other two add up to its true address.
#pragma once

#include "attention/sequence.cuh"
#include "common/ptx/tma.cuh"
#include "common/ptx/tma_5d.cuh"
#include "common/tensor_map.cuh"

namespace cookbook {

// For a [batch, heads, rows, columns] tensor of 16-bit elements; a packed one has a batch of 1.
inline CUtensorMap head_map(const Tensor& tensor, int tile_rows) {
  if (!Features::kPacked) return tile_map(tensor, tile_rows);
  constexpr int kRank = 5, kElementBytes = 2;
  // kLengthLimit steps of this come to 2^64, which wraps to nothing.
  constexpr cuuint64_t kWrap = (cuuint64_t{1} << 63) / kLengthLimit * 2;
  const auto bytes = [&](int axis) -> cuuint64_t {
    return tensor.size[axis] > 1 ? tensor.stride[axis] * kElementBytes : 16;
  };
  const cuuint64_t sizes[kRank] = {cuuint64_t(tensor.size[3]), kLengthLimit,
                                   cuuint64_t(tensor.size[1]), kLengthLimit + 1, kLengthLimit + 1};
  const cuuint64_t strides[kRank - 1] = {bytes(2), bytes(1), bytes(2), kWrap - bytes(2)};
  const cuuint32_t tile[kRank] = {kSwizzleBytes / kElementBytes, cuuint32_t(tile_rows), 1, 1, 1};
  const cuuint32_t steps[kRank] = {1, 1, 1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      tensor_map_encoder()(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, tensor.data, sizes, strides,
                           tile, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(status == CUDA_SUCCESS, "TMA needs a tensor whose rows all start on 16 bytes");
  return map;
}

// Each call moves one panel: the tile's rows, and 64 columns.
struct HeadTiles {
  const CUtensorMap& map;
  int batch, head;
  Span rows;  // of a packed sequence

  __device__ __forceinline__ void load(uint32_t to, uint32_t barrier, int row, int column,
                                       ptx::Evict evict = ptx::Evict::kNormal) const {
    if constexpr (Features::kPacked) {
      ptx::tma_load(to, map, barrier, packed(row, column), evict);
    } else {
      ptx::tma_load(to, map, barrier, column, row, head, batch, evict);
    }
  }

  __device__ __forceinline__ void prefetch(int row, int column) const {
    if constexpr (Features::kPacked) {
      ptx::tma_prefetch(map, packed(row, column));
    } else {
      ptx::tma_prefetch(map, column, row, head, batch);
    }
  }

  __device__ __forceinline__ void store(uint32_t from, int row, int column) const {
    if constexpr (Features::kPacked) {
      ptx::tma_store(map, from, packed(row, column));
    } else {
      ptx::tma_store(map, from, column, row, head, batch);
    }
  }

 private:
  __device__ __forceinline__ ptx::FiveAxes packed(int row, int column) const {
    return {column, kLengthLimit - rows.size() + row, head, rows.end, kLengthLimit};
  }
};

}  // namespace cookbook
