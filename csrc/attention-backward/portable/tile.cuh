// Matrices in shared memory and in a warp's registers, and the products between them.
#pragma once

#include "attention-backward/portable/config.cuh"
#include "common/ptx/async_copy.cuh"
#include "common/ptx/mma.cuh"
#include "common/ptx/shared.cuh"

namespace cookbook::attention_backward {

// threadIdx.x, for addresses that a step needs once. The compiler would otherwise compute those
// before the loop, and there are no registers to keep them in.
__device__ __forceinline__ unsigned thread_afresh() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

__device__ __forceinline__ int lane() { return thread_afresh() % kWarp; }

// 16 × 16 elements as mma.sync takes them: four quarters, of which each lane holds one pair.
using Square = uint32_t[4];

// Which quarter of a square in memory goes to the second register: the lower left or upper right.
enum class Order { kDown, kAcross };

// Rows whose 16-byte chunks are permuted, so that ldmatrix meets no bank conflict.
template <int kRows, int kColumns>
struct alignas(128) Tile {
  static constexpr int kChunks = kColumns / kChunk;
  uint4 chunks[kRows][kChunks];

  __device__ uint4& at(unsigned row, unsigned chunk) { return chunks[row][chunk ^ row % 8]; }

  // `row` and `column` are multiples of 16.
  template <Order kOrder, bool kTransposed = false>
  __device__ __forceinline__ void load(Square& to, int row, int column) {
    const unsigned quarter = lane() / 8;
    const unsigned down = kOrder == Order::kDown ? quarter % 2 : quarter / 2;
    const unsigned across = kOrder == Order::kDown ? quarter / 2 : quarter % 2;
    const uint32_t address = moved(&at(down * 8 + lane() % 8, across), row, column);
    kTransposed ? ptx::load_matrices_transposed(to, address) : ptx::load_matrices(to, address);
  }

  __device__ __forceinline__ void store(const Square& from, int row, int column) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t address = moved(reinterpret_cast<uint32_t*>(&at(lane() / 4, 0)) + lane() % 4,
                                     row + i % 2 * 8, column + i / 2 * 8);
      *static_cast<uint32_t*>(__cvta_shared_to_generic(address)) = from[i];
    }
  }

  // Called by the whole block. Rows from `rows` on and columns from `columns` on arrive as zeros.
  __device__ __forceinline__ void fetch(const Element* first, int64_t row_stride, int rows,
                                        int columns) {
    constexpr int kRowsPerPass = kThreads / kChunks;
    const unsigned thread = thread_afresh();
    const int row = thread / kChunks, chunk = thread % kChunks;
    const int rows_left = chunk * kChunk < columns ? rows - row : 0;
    const Element* from = first + row * row_stride + chunk * kChunk;
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kRowsPerPass, from += kRowsPerPass * row_stride) {
      ptx::copy_16_bytes_async(moved(&at(row, chunk), pass, 0), from, pass < rows_left);
    }
  }

  // Called by a warp, for the rows of its keys from `first_row`, which go to `first`.
  __device__ __forceinline__ void send(int first_row, Element* first, int64_t row_stride, int rows,
                                       int columns) {
    constexpr int kRowsPerPass = kWarp / kChunks;
    const int row = lane() / kChunks, chunk = lane() % kChunks;
    const int rows_left = chunk * kChunk < columns ? rows - row : 0;
    Element* to = first + row * row_stride + chunk * kChunk;
#pragma unroll
    for (int pass = 0; pass < kWarpKeys; pass += kRowsPerPass, to += kRowsPerPass * row_stride) {
      if (pass < rows_left) *reinterpret_cast<uint4*>(to) = at(first_row + pass + row, chunk);
    }
  }

 private:
  // The address of what lies some multiples of 8 rows and columns from a place in the first chunks.
  // Spelt out so that all but one XOR is a constant in the instruction.
  __device__ static uint32_t moved(const void* place, unsigned rows, unsigned columns) {
    const unsigned bytes = columns * sizeof(Element);
    return (ptx::shared_address(place) ^ bytes % 128) + bytes / 128 * 128 +
           rows * kChunks * unsigned(sizeof(uint4));
  }
};

// A warp's accumulators. Within a block of 16 rows they lie as score_bits.cuh says.
template <int kBlocks, int kColumns>
struct Sums {
  static constexpr int kInBlock = kColumns / 2;
  float values[kBlocks][kInBlock] = {};

  // Adds left × right to the 16 columns from `column` on.
  __device__ __forceinline__ void add(int column, const Square (&left)[kBlocks],
                                      const Square& right) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      auto* eights = reinterpret_cast<float (*)[4]>(&values[block][column / 2]);
      ptx::mma_16x8x16<Element>(eights[0], left[block], right[0], right[1]);
      ptx::mma_16x8x16<Element>(eights[1], left[block], right[2], right[3]);
    }
  }

  // The 16 columns from `column` on, as the left side of another product.
  __device__ __forceinline__ void round(Square (&to)[kBlocks], int column, float factor = 1) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const float* own = &values[block][column / 2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        to[block][i] = pack<Element>(own[2 * i] * factor, own[2 * i + 1] * factor);
      }
    }
  }

  // Calls visit(value, block, i). Unrolled, since registers cannot be indexed at run time.
  template <class Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < kInBlock; ++i) visit(values[block][i], block, i);
    }
  }
};

}  // namespace cookbook::attention_backward
