// Rows of Q, K or V in shared memory, and the copies that bring them there.
#pragma once

#include "attention/sequence.cuh"
#include "attention/tiled/config.cuh"
#include "common/ptx/async_copy.cuh"
#include "common/ptx/shared.cuh"

namespace cookbook::attention {

// Everything moves in chunks of 16 bytes.
constexpr int kChunkElements = 8;
constexpr int kChunksPerRow = Config::kHeadDim / kChunkElements;

struct Tile {
  // The padding is a whole chunk: less would break the alignment that ldmatrix and cp.async need.
  static constexpr int kPitch = kChunksPerRow + (Config::kLayout == Layout::padded);

  uint4* chunks;

  // `row` is a multiple of 8, which keeps the swizzle's pattern in step.
  __device__ Tile from_row(int row) const { return {chunks + row * kPitch}; }

  __device__ uint4& at(unsigned row, unsigned chunk) const {
    if constexpr (Config::kLayout == Layout::swizzled) chunk ^= row % 8;
    return chunks[row * kPitch + chunk];
  }

  __device__ uint32_t address(unsigned row, unsigned chunk) const {
    return ptx::shared_address(&at(row, chunk));
  }

  // The two elements from an even `column` on.
  __device__ uint32_t& pair(unsigned row, unsigned column) const {
    return reinterpret_cast<uint32_t*>(
        &at(row, column / kChunkElements))[column % kChunkElements / 2];
  }
};

// One thread's share of the block's copies from some rows of one head of a tensor.
class Loader {
 public:
  __device__ Loader(const Matrices& from, int batch, int head, Span rows, int dim)
      : source_(from.row(batch, head, rows.begin + own_row()) + own_chunk() * kChunkElements),
        row_stride_(from.row_stride),
        rows_(own_chunk() * kChunkElements < dim ? rows.size() - own_row() : 0) {}

  // Rows past their end and columns past the head size arrive as zeros.
  template <int kRows>
  __device__ __forceinline__ void copy(Tile to, int first_row) const {
    static_assert(kRows % kRowsPerPass == 0 && kRowsPerPass % 8 == 0);
    const Element* source = source_ + first_row * row_stride_;
    const int rows_left = rows_ - first_row;
#pragma unroll kUnrollFactor
    for (int row = 0; row < kRows; row += kRowsPerPass, source += kRowsPerPass * row_stride_) {
      const Tile pass = to.from_row(row);
      if constexpr (Config::kAsyncCopy) {
        ptx::copy_16_bytes_async(pass.address(own_row(), own_chunk()), source, row < rows_left);
      } else {
        pass.at(own_row(), own_chunk()) =
            row < rows_left ? __ldg(reinterpret_cast<const uint4*>(source)) : uint4{};
      }
    }
  }

 private:
  static constexpr int kRowsPerPass = Config::kThreads / kChunksPerRow;

  __device__ static int own_row() { return threadIdx.x / kChunksPerRow; }
  __device__ static int own_chunk() { return threadIdx.x % kChunksPerRow; }

  const Element* source_;
  int64_t row_stride_;
  int rows_;
};

}  // namespace cookbook::attention
