// What a block does with its tile of keys. Each warp owns some of the keys, and holds their V, dK
// and dV in its registers. Only dQ sums over all the block's keys, so only dS goes through shared
// memory.
#pragma once

#include "attention-backward/portable/softmax.cuh"

namespace cookbook::attention_backward {

using KeyTile = Tile<kKeyTile, kHeadDim>;
using QueryTile = Tile<kQueryTile, kHeadDim>;

struct Shared {
  KeyTile k;
  QueryTile grad_out;
  QueryTile q[2];
  Tile<kKeyTile, kQueryTile> ds;
  RowTerms terms[2];  // beside each Q

  // These are here since the registers have no room for them.
  Item item;
  uint32_t hidden_keys[kWarps];

  // On its way to the registers, V lies where the second Q and dS will be.
  __device__ KeyTile& v() { return reinterpret_cast<KeyTile&>(q[1]); }
};
static_assert(sizeof(KeyTile) <= sizeof(QueryTile) + sizeof(Shared::ds));
static_assert(sizeof(Shared) <= 99 * 1024, "an L4 gives a block at most 99 KB");

class Block {
 public:
  __device__ Block(const Problem& problem, Shared& shared)
      : problem_(problem), shared_(shared), item_(shared.item) {}

  __device__ __forceinline__ void run() {
    const uint32_t hidden = hidden_keys(problem_, item_, warp_key());
    if (lane() == 0) shared_.hidden_keys[warp()] = hidden;
    // A tile of padding has nothing to add, but in deterministic mode others wait for its turn.
    const bool has_keys = __syncthreads_or(hidden != kAllLanes) || problem_.deterministic;
    Step step{item_.query_tiles.end - 1, 0};
    if (has_keys && exists(step)) {
      start(step);
#pragma unroll 1
      for (int stage = 0; exists(step); step = problem_.after(step), stage ^= 1) {
        add_to_keys(step, stage);
        // After this dS is whole, the next Q has come, and no warp reads this step's Q or dO.
        ptx::wait_for_copies<0>();
        __syncthreads();
        const Step next = problem_.after(step);
        fetch_grad_out(next);
        fetch_queries(problem_.after(next), stage);
        if constexpr (!Config::kPrefetch) ptx::wait_for_copies<0>();
        if (Config::kHasBias && problem_.mask_gradient.data) send_mask_gradient(step);
        add_to_queries(step);
      }
      __syncthreads();  // K's tile is free once every warp has its last dQ
    }
    send(dk_, problem_.gradient_scale, problem_.dk, problem_.dim);
    send(dv_, 1, problem_.dv, problem_.value_dim);
  }

 private:
  using KeySums = Sums<kKeyBlocks, kHeadDim>;
  using KeySquares = Square[kKeyBlocks];

  __device__ static int warp() { return thread_afresh() / kWarp; }
  __device__ static int warp_key() { return warp() * kWarpKeys; }
  __device__ bool exists(Step step) const { return step.tile >= item_.query_tiles.begin; }

  __device__ __forceinline__ void start(Step step) {
    const auto fetch = [&](KeyTile& to, const Matrices& from, int columns) {
      const int first_row = item_.sequence.key_start + item_.first_key;
      to.fetch(from.row(item_.batch, item_.kv_head / problem_.shares, first_row), from.row_stride,
               item_.sequence.keys - item_.first_key, columns);
    };
    fetch(shared_.v(), problem_.v, problem_.value_dim);
    fetch(shared_.k, problem_.k, problem_.dim);
    fetch_queries(step, 0);
    fetch_grad_out(step);
    ptx::wait_for_copies<1>();
    __syncthreads();
#pragma unroll
    for (int column = 0; column < kHeadDim; column += 16) {
      load_own(v_[column / 16], shared_.v(), column);
    }
    __syncthreads();
    fetch_queries(problem_.after(step), 1);
  }

  __device__ __forceinline__ void fetch_rows(QueryTile& to, const Matrices& from, int columns,
                                             Step step) const {
    const int first = step.tile * kQueryTile;
    to.fetch(from.row(item_.batch, problem_.head(item_, step), item_.sequence.query_start + first),
             from.row_stride, item_.sequence.queries - first, columns);
  }

  // These two commit one group of copies each, even an empty one, so that the waits can count.
  __device__ __forceinline__ void fetch_grad_out(Step step) const {
    if (exists(step)) fetch_rows(shared_.grad_out, problem_.grad_out, problem_.value_dim, step);
    ptx::commit_copies();
  }

  __device__ __forceinline__ void fetch_queries(Step step, int stage) const {
    if (exists(step)) {
      fetch_rows(shared_.q[stage], problem_.q, problem_.dim, step);
      const auto* terms =
          reinterpret_cast<const uint4*>(problem_.row_terms + problem_.tile_number(item_, step));
      if (threadIdx.x < sizeof(RowTerms) / sizeof(uint4)) {
        const uint32_t to =
            ptx::shared_address(&shared_.terms[stage]) + threadIdx.x * sizeof(uint4);
        ptx::copy_16_bytes_async(to, terms + threadIdx.x, true);
      }
    }
    ptx::commit_copies();
  }

  __device__ __forceinline__ void load_own(KeySquares& to, KeyTile& from, int column) const {
#pragma unroll
    for (int block = 0; block < kKeyBlocks; ++block) {
      from.load<Order::kDown>(to[block], warp_key() + 16 * block, column);
    }
  }

  // sums += left × rightᵀ, over the 16 columns from `column` and the rows of `right` from `first`.
  template <int kQueries>
  __device__ __forceinline__ static void add_dots(Sums<kKeyBlocks, kQueries>& sums,
                                                  const KeySquares& left, QueryTile& right,
                                                  int first, int column) {
#pragma unroll
    for (int query = 0; query < kQueries; query += 16) {
      Square square;
      right.load<Order::kAcross>(square, first + query, column);
      sums.add(query, left, square);
    }
  }

  // sums += left × the 16 rows of `right` from `first`.
  __device__ __forceinline__ static void add_rows(KeySums& sums, const KeySquares& left,
                                                  QueryTile& right, int first) {
#pragma unroll
    for (int column = 0; column < kHeadDim; column += 16) {
      Square square;
      right.load<Order::kDown, true>(square, first, column);
      sums.add(column, left, square);
    }
  }

  // Sᵀ = K Qᵀ and dPᵀ = V dOᵀ; then dV += Pᵀ dO and dK += dSᵀ Q.
  __device__ __forceinline__ void add_to_keys(Step step, int stage) {
    QueryTile& q = shared_.q[stage];
#pragma unroll 1
    for (int strip = 0; strip < kQueryTile; strip += kStrip) {
      Strip scores;
#pragma unroll
      for (int column = 0; column < kHeadDim; column += 16) {
        KeySquares k;
        load_own(k, shared_.k, column);
        add_dots(scores, k, q, strip, column);
      }
      Softmax softmax(problem_, item_, shared_.terms[stage], step, warp_key(), strip);
      softmax.adjust(scores, shared_.hidden_keys[warp()]);
      if (strip == 0) {  // after this dO has come, and no warp reads the previous step's dS
        ptx::wait_for_copies<1>();
        __syncthreads();
      }

#pragma unroll
      for (int slice = 0; slice < kStrip; slice += kSlice) {
        Slice p, ds;
#pragma unroll
        for (int column = 0; column < kHeadDim; column += 16) {
          add_dots(ds, v_[column / 16], shared_.grad_out, strip + slice, column);
        }
        softmax.differentiate(scores, slice, p, ds);
        KeySquares rounded;
        p.round(rounded, 0);
        add_rows(dv_, rounded, shared_.grad_out, strip + slice);
        ds.round(rounded, 0);
        add_rows(dk_, rounded, q, strip + slice);
#pragma unroll
        for (int block = 0; block < kKeyBlocks; ++block) {
          shared_.ds.store(rounded[block], warp_key() + 16 * block, strip + slice);
        }
      }
    }
  }

  // dQ += dS K, for this warp's piece.
  __device__ __forceinline__ void add_to_queries(Step step) const {
    constexpr int kBlocks = kPieceRows / 16;
    const int row = warp() % kPiecesDown * kPieceRows, first = warp() / kPiecesDown * kPieceColumns;
    Sums<kBlocks, kPieceColumns> dq;
#pragma unroll
    for (int key = 0; key < kKeyTile; key += 16) {
      Square ds[kBlocks], k;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        shared_.ds.load<Order::kAcross, true>(ds[block], key, row + 16 * block);
      }
#pragma unroll
      for (int column = 0; column < kPieceColumns; column += 16) {
        shared_.k.load<Order::kDown, true>(k, key, first + column);
        dq.add(column, ds, k);
      }
    }

    // In deterministic mode the key tiles add in their order. A lower one has an earlier ticket, so
    // it is running or done, and the wait ends.
    const int number = problem_.tile_number(item_, step);
    volatile int& count = problem_.dq_counts[number * kWarps + warp()];
    int turn = 0;
    if (problem_.deterministic) {
      turn =
          item_.first_key / kKeyTile - item_.sequence.first_key(step.tile * kQueryTile) / kKeyTile;
      while (count != turn) continue;
      __threadfence();
    }
    float* sums = problem_.dq_sum(number) + place_of_sum(row + lane() / 4, first + lane() % 4 * 2);
    dq.for_each([&](float value, int block, int i) {
      atomicAdd(sums + place_of_sum(16 * block + 8 * score_row(i), score_column(i)), value);
    });
    if (problem_.deterministic) {
      __threadfence();
      __syncwarp();
      if (lane() == 0) count = turn + 1;
    }
  }

  // An additive mask's gradient is dS itself. Its rows are padded, so a last pair always fits.
  __device__ __forceinline__ void send_mask_gradient(Step step) const {
    static_assert(!Config::kHasBias || kKeyBlocks == 1);
    const int first_key = item_.first_key + warp_key() + lane() % 4 * 2;
#pragma unroll 1
    for (int first = 0; first < kQueryTile; first += 16) {
      Square ds;
      shared_.ds.load<Order::kAcross, true>(ds, warp_key(), first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int query = step.tile * kQueryTile + first + lane() / 4 + i % 2 * 8;
        const int key = first_key + i / 2 * 8;
        if (query >= item_.sequence.queries || key >= item_.sequence.keys) continue;
        Element* row = problem_.mask_gradient.row(item_.batch, problem_.head(item_, step), query);
        *reinterpret_cast<uint32_t*>(row + key) = ds[i];
      }
    }
  }

  // Through the warp's rows of K's tile, so that each lane stores 16 bytes at a time in place of 4.
  __device__ __forceinline__ void send(const KeySums& sums, float factor, const Matrices& to,
                                       int columns) const {
#pragma unroll
    for (int column = 0; column < kHeadDim; column += 16) {
      KeySquares rounded;
      sums.round(rounded, column, factor);
#pragma unroll
      for (int block = 0; block < kKeyBlocks; ++block) {
        shared_.k.store(rounded[block], warp_key() + 16 * block, column);
      }
    }
    __syncwarp();
    const int key = item_.first_key + warp_key();
    shared_.k.send(warp_key(), to.row(item_.batch, item_.kv_head, item_.sequence.key_start + key),
                   to.row_stride, item_.sequence.keys - key, columns);
    __syncwarp();
  }

  const Problem& problem_;
  Shared& shared_;
  const Item& item_;
  KeySquares v_[kHeadDim / 16];
  KeySums dk_, dv_;
};

}  // namespace cookbook::attention_backward
