// C = A B for row-major matrices, and the order in which blocks take C's tiles.
#pragma once

#include "common/element.cuh"
#include "common/launch.cuh"

namespace cookbook::matmul {

template <class T>
struct Matrix {
  T* data;
  int rows, columns;
  int64_t row_stride;

  explicit Matrix(const Tensor& tensor)
      : data(tensor.as<T>()),
        rows(tensor.size[0]),
        columns(tensor.size[1]),
        row_stride(tensor.stride[0]) {}

  __device__ Matrix(T* contiguous, int rows, int columns)
      : data(contiguous), rows(rows), columns(columns), row_stride(columns) {}

  __device__ T& operator()(int row, int column) const { return data[row * row_stride + column]; }
  __device__ bool has(int row, int column) const { return row < rows && column < columns; }
  __device__ T or_zero(int row, int column) const {
    return has(row, column) ? (*this)(row, column) : T{};
  }

  // Two neighbours in a row, which is how the tensor cores hand out their sums.
  __device__ void store_pair(int row, int column, float left, float right) const {
    if (!has(row, column)) return;
    if constexpr (sizeof(T) == 4) {
      reinterpret_cast<float2&>((*this)(row, column)) = {left, right};
    } else {
      reinterpret_cast<uint32_t&>((*this)(row, column)) = pack<T>(left, right);
    }
  }
};

// No size is 0. From vector loads upward, every row starts on 16 bytes and is a whole number of
// 16-byte pieces; the caller pads what is not.
template <class T>
struct Problem {
  Matrix<T> a, b, c;

  explicit Problem(const Call& call) : a(call.inputs[0]), b(call.inputs[1]), c(call.outputs[0]) {}
};

// A tile of C, by its first element.
struct Tile {
  int row, column;
};

// Numbers the tiles down each column of a band kBand tiles high, then band by band. Tiles that run
// together then cover a square, not a strip, and share more of A and B in the L2. Every other band
// runs backwards, starting with the columns of B that were used last.
template <int kRows, int kColumns, int kBand>
struct TileOrder {
  int down, across;

  template <class T>
  __host__ __device__ explicit TileOrder(const Matrix<T>& c)
      : down(ceil_div(c.rows, kRows)), across(ceil_div(c.columns, kColumns)) {}

  __host__ __device__ unsigned count() const { return down * across; }

  __device__ Tile operator[](unsigned index) const {
    const unsigned band = index / (kBand * across), place = index % (kBand * across);
    const unsigned height = min(kBand, down - int(band) * kBand);
    const unsigned column = kBand > 1 && band % 2 ? across - 1 - place / height : place / height;
    return {int(band * kBand + place % height) * kRows, int(column) * kColumns};
  }
};

}  // namespace cookbook::matmul
