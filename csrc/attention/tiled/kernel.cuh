// The loop that every rung from online-softmax to portable shares. A block owns some query rows
// and walks along the keys a tile at a time; each warp keeps its rows' output in registers.
// `Products` supplies Q Kᵀ and P V.
#pragma once

#include "attention/tiled/masking.cuh"
#include "attention/tiled/softmax.cuh"
#include "attention/tiled/tile.cuh"

namespace cookbook::attention {

// Shared memory holds the block's queries, then a tile of keys and one of values for each stage.
constexpr int kSharedRows = Config::kRows + Config::kStages * 2 * Config::kKeys;
constexpr int kSharedBytes = kSharedRows * Tile::kPitch * sizeof(uint4);
static_assert(kSharedBytes <= 99 * 1024, "an L4 gives a block at most 99 KB");

// Normalises a warp's rows and writes them out. They pass through `staging`, so that each lane
// stores 16 bytes at a time in place of 4.
__device__ __forceinline__ void store_rows(const Arguments& a, Element* first_row, int rows,
                                           Output& out, RowSums& sums, Tile staging) {
  __syncwarp();
#pragma unroll
  for (int r = 0; r < kLaneRows; ++r) {
    const float sum = Config::kTensorSums ? sums.at(r, 0) : sum_across<kQuad>(sums.at(r, 0));
    const float inverse = sum == 0 ? 0 : __fdividef(1, sum);  // 0: nothing to attend to
#pragma unroll
    for (int c = 0; c < Output::kLaneColumns; c += 2) {
      staging.pair(Output::row(r), Output::column(c)) =
          pack<Element>(out.at(r, c) * inverse, out.at(r, c + 1) * inverse);
    }
  }
  __syncwarp();

  constexpr int kRowsPerPass = kWarp / kChunksPerRow;
  const int row = lane_index() / kChunksPerRow, chunk = lane_index() % kChunksPerRow;
  const int rows_left = chunk * kChunkElements < a.dim ? rows - row : 0;
  Element* to = first_row + row * a.out.row_stride + chunk * kChunkElements;
#pragma unroll
  for (int pass = 0; pass < Config::kWarpRows; pass += kRowsPerPass) {
    const uint4 elements = staging.at(pass + row, chunk);
    if (pass < rows_left) *reinterpret_cast<uint4*>(to) = elements;
    to += kRowsPerPass * a.out.row_stride;
  }
}

template <class Products>
__global__ void __launch_bounds__(Config::kThreads, Config::kMinBlocks)
    tiled_attention(const __grid_constant__ Arguments a) {
  // A head's blocks are neighbours, so they share its keys in L2. Its last rows go first, because
  // under a causal mask they take longest.
  const unsigned blocks_per_head = ceil_div(a.queries, Config::kRows);
  const int first_query = (blocks_per_head - 1 - blockIdx.x % blocks_per_head) * Config::kRows;
  const int head = blockIdx.x / blocks_per_head % a.heads;
  const int batch = blockIdx.x / blocks_per_head / a.heads;
  const int keys = a.mask.end_key(first_query + Config::kRows, a.keys);
  // The shuffle tells the compiler that branches on this value never split a warp.
  const int warp_row = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0) * Config::kWarpRows;

  extern __shared__ uint4 shared[];
  const Tile queries{shared};
  const auto key_tile = [&](unsigned first_key) {
    const int stage = first_key / Config::kKeys % Config::kStages;
    return queries.from_row(Config::kRows + stage * 2 * Config::kKeys);
  };
  const auto value_tile = [&](int first_key) {
    return key_tile(first_key).from_row(Config::kKeys);
  };

  const Loader key_loader(a.k, batch, head / a.group, keys, a.dim);
  const Loader value_loader(a.v, batch, head / a.group, keys, a.dim);
  const auto fetch = [&](int first_key) {
    key_loader.copy<Config::kKeys>(key_tile(first_key), first_key);
    value_loader.copy<Config::kKeys>(value_tile(first_key), first_key);
  };
  // After this, every thread's copies have landed and no warp still reads the tile before.
  const auto wait_for_block = [] {
    if constexpr (Config::kAsyncCopy) {
      ptx::commit_copies();
      ptx::wait_for_copies<0>();
    }
    __syncthreads();
  };

  Loader(a.q, batch, head, a.queries, a.dim).copy<Config::kRows>(queries, first_query);
  fetch(0);
  wait_for_block();

  const Products products(queries.from_row(warp_row));
  Masking masking(a, batch, head, first_query + warp_row);
  OnlineSoftmax softmax(masking.remaining_scale());
  Output out;
  RowSums sums;

#pragma unroll 1
  for (int first_key = 0;; first_key += Config::kKeys) {
    const int next_key = first_key + Config::kKeys;
    if (Config::kAsyncCopy && next_key < keys) fetch(next_key);

    if (masking.enter(first_key)) {
      Scores scores;
      products.score(key_tile(first_key), scores);
      masking.apply(scores);
      softmax.update(scores, out, sums);
      if constexpr (!Config::kTensorSums) {
        scores.for_each([&](float weight, int r, int) { sums.at(r, 0) += weight; });
      }
      products.weigh(scores, value_tile(first_key), out, sums);
    }

    if (next_key >= keys) break;
    if constexpr (!Config::kAsyncCopy) {
      __syncthreads();  // the only buffer is free once every warp has read it
      fetch(next_key);
    }
    wait_for_block();
  }

  const int warp_query = first_query + warp_row;
  store_rows(a, a.out.row(batch, head, warp_query), a.queries - warp_query, out, sums,
             queries.from_row(warp_row));
}

template <class Products>
void run(const Call& call) {
  const Arguments a(call);
  const int blocks = narrow(int64_t{a.batch} * a.heads * ceil_div(a.queries, Config::kRows));
  launch<tiled_attention<Products>>(call, {dim3(blocks), dim3(Config::kThreads), kSharedBytes}, a);
}

}  // namespace cookbook::attention
