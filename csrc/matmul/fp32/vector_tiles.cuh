// What the upper fp32 rungs share: tiles moved four floats at a time, and a thread's sums.
#pragma once

#include "matmul/problem.cuh"

namespace cookbook::matmul {

struct Config {
  static constexpr int kTileM = TILE_M, kTileN = TILE_N, kTileK = TILE_K;
  static constexpr int kThreadM = THREAD_M, kThreadN = THREAD_N;
  static constexpr bool kWarpTiles = WARP_TILES;
  static constexpr unsigned kThreads = kTileM * kTileN / (kThreadM * kThreadN);
  // A thread needs about two registers for each of its sums, and an SM has 65,536.
  static constexpr int kBlocksPerSm = 65536 / (2 * kTileM * kTileN);
};
using Order = TileOrder<Config::kTileM, Config::kTileN, 8>;

__device__ __forceinline__ float4& four(float& first) { return reinterpret_cast<float4&>(first); }

// A is stored transposed, so that the rows that a thread wants for one k are adjacent. Four floats
// of padding put the two halves of a warp's transposing stores into different banks.
struct alignas(16) SharedTiles {
  float a[Config::kTileK][Config::kTileM + 4];
  float b[Config::kTileK][Config::kTileN];
};

// Carries a thread's share of each pair of tiles from global to shared memory, through registers.
class Loader {
 public:
  // Fetches the first tiles. They are the partial ones, so that later fetches check no bounds.
  // Past the edges of C, a thread rereads the last row or columns, into sums that are never stored.
  __device__ Loader(const Problem<float>& problem, Tile tile) : b_stride_(problem.b.row_stride) {
    const auto& [a, b, c] = problem;
    const int start = a.columns - ceil_div(a.columns, Config::kTileK) * Config::kTileK;
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
      a_[i] = &a(min(tile.row + a_row(i), a.rows - 1), start + a_k(0));
    }
    b_ = &b(start + b_k(0), min(tile.column + b_column(), b.columns - 4));
    fetch_where([&](int k) { return start + k >= 0; });
  }

  __device__ void fetch_next(bool exists) {
#pragma unroll
    for (auto& row : a_) row += Config::kTileK;
    b_ += Config::kTileK * b_stride_;
    fetch_where([&](int) { return exists; });
  }

  __device__ void store(SharedTiles& tiles) const {
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
#pragma unroll
      for (int j = 0; j < kAPieces; ++j) {
        tiles.a[a_k(j) + 0][a_row(i)] = held_a_[i][j].x;
        tiles.a[a_k(j) + 1][a_row(i)] = held_a_[i][j].y;
        tiles.a[a_k(j) + 2][a_row(i)] = held_a_[i][j].z;
        tiles.a[a_k(j) + 3][a_row(i)] = held_a_[i][j].w;
      }
    }
#pragma unroll
    for (int i = 0; i < kBRows; ++i) four(tiles.b[b_k(i)][b_column()]) = held_b_[i];
  }

 private:
  // Two threads read one 32-byte sector of a row of A; a row of B is read by threads side by side.
  static constexpr int kARowStep = Config::kThreads / 2, kARows = Config::kTileM / kARowStep;
  static constexpr int kAPieces = Config::kTileK / 8;
  static constexpr int kBThreadsAcross = Config::kTileN / 4;
  static constexpr int kBRowStep = Config::kThreads / kBThreadsAcross;
  static constexpr int kBRows = Config::kTileK / kBRowStep;

  static __device__ int a_row(int i) { return threadIdx.x / 2 + i * kARowStep; }
  static __device__ int a_k(int j) { return threadIdx.x % 2 * 4 + j * 8; }
  static __device__ int b_k(int i) { return threadIdx.x / kBThreadsAcross + i * kBRowStep; }
  static __device__ int b_column() { return threadIdx.x % kBThreadsAcross * 4; }

  template <class Predicate>
  __device__ void fetch_where(Predicate exists) {
#pragma unroll
    for (int i = 0; i < kARows; ++i) {
#pragma unroll
      for (int j = 0; j < kAPieces; ++j) {
        if (exists(a_k(j))) held_a_[i][j] = __ldg(&four(a_[i][j * 8]));
      }
    }
#pragma unroll
    for (int i = 0; i < kBRows; ++i) {
      if (exists(b_k(i))) held_b_[i] = __ldg(&four(b_[i * kBRowStep * b_stride_]));
    }
  }

  float *a_[kARows], *b_;
  int64_t b_stride_;
  float4 held_a_[kARows][kAPieces] = {}, held_b_[kBRows] = {};
};

// Which of the tile's rows and columns are this thread's. They come in runs of four.
struct Place {
  static constexpr int kLanesDown = 4, kLanesAcross = 32 / kLanesDown;
  static constexpr int kRowGap = Config::kWarpTiles ? 4 * kLanesDown : 4;
  static constexpr int kColumnGap = Config::kWarpTiles ? 4 * kLanesAcross : 4;
  int first_row, first_column;

  __device__ Place() {
    // Warp tiles: a warp owns a compact rectangle, and its lanes' runs interleave. One read of
    // shared memory then covers at most 128 adjacent bytes, with no bank conflict.
    if constexpr (Config::kWarpTiles) {
      constexpr int kWarpM = kLanesDown * Config::kThreadM,
                    kWarpN = kLanesAcross * Config::kThreadN;
      constexpr int kWarpsAcross = Config::kTileN / kWarpN;
      const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
      // Lanes go down in pairs: shared memory serves 16-byte reads fastest when neighbours share.
      const int down = lane / (2 * kLanesAcross) * 2 + lane % 2, across = lane / 2 % kLanesAcross;
      first_row = warp / kWarpsAcross * kWarpM + 4 * down;
      first_column = warp % kWarpsAcross * kWarpN + 4 * across;
    } else {
      constexpr int kThreadsAcross = Config::kTileN / Config::kThreadN;
      first_row = threadIdx.x / kThreadsAcross * Config::kThreadM;
      first_column = threadIdx.x % kThreadsAcross * Config::kThreadN;
    }
  }

  __device__ int row(int i) const { return first_row + i / 4 * kRowGap + i % 4; }
  __device__ int column(int j) const { return first_column + j / 4 * kColumnGap + j % 4; }
};

// A thread's factors for one k.
struct alignas(16) Factors {
  float a[Config::kThreadM], b[Config::kThreadN];

  __device__ void load(SharedTiles& tiles, Place place, int k) {
#pragma unroll
    for (int i = 0; i < Config::kThreadM; i += 4) four(a[i]) = four(tiles.a[k][place.row(i)]);
#pragma unroll
    for (int j = 0; j < Config::kThreadN; j += 4) four(b[j]) = four(tiles.b[k][place.column(j)]);
  }
};

struct Sums {
  float value[Config::kThreadM][Config::kThreadN] = {};

  // Back and forth, so that each multiply-add shares a factor with the one before it and takes
  // that from the operand cache: the register file cannot supply three operands a cycle.
  __device__ void add(const Factors& factors) {
#pragma unroll
    for (int i = 0; i < Config::kThreadM; ++i) {
#pragma unroll
      for (int step = 0; step < Config::kThreadN; ++step) {
        const int j = i % 2 ? Config::kThreadN - 1 - step : step;
        value[i][j] += factors.a[i] * factors.b[j];
      }
    }
  }

  __device__ void store(const Matrix<float>& c, Tile tile, Place place) const {
#pragma unroll
    for (int i = 0; i < Config::kThreadM; ++i) {
#pragma unroll
      for (int j = 0; j < Config::kThreadN; j += 4) {
        const int row = tile.row + place.row(i), column = tile.column + place.column(j);
        // A 16-byte store needs four consecutive registers, which would fix each sum's register
        // bank for the whole kernel. Adding zero makes a copy, and leaves the compiler free.
        const float* run = &value[i][j];
        const float4 copy{run[0] + 0.f, run[1] + 0.f, run[2] + 0.f, run[3] + 0.f};
        if (c.has(row, column)) four(c(row, column)) = copy;
      }
    }
  }
};

}  // namespace cookbook::matmul
