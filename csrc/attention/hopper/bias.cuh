// Adds an additive mask to a warp's scores.
//
// Read in the scores' own layout, every load touches eight rows for a few bytes of each, which
// saturates the L1 cache, and the warp waits for it. So a warp copies its rows of the next tile
// into shared memory, 16 bytes a lane, while it works on this one.
#pragma once

#include "attention/hopper/arguments.cuh"
#include "attention/mask_copy.cuh"
#include "common/ptx/shared.cuh"

namespace cookbook::hopper {

// Wide heads have no room for it.
constexpr bool kStagesBias = Mask::kKind == MaskKind::kGeneral && !Config::kWide;
constexpr int kBiasStageBytes = kStagesBias ? kWarpRows * Config::kKeyTile * sizeof(float) : 0;

class WarpBias {
 public:
  __device__ __forceinline__ WarpBias(const Mask& mask, const WarpRows& rows, char* stage)
      : mask_(mask),
        entries_(mask.of_head(rows.batch, rows.head)),
        first_row_(rows.first_row),
        stage_(stage) {}

  // Before the first tile.
  __device__ __forceinline__ void fetch_first() const {
    if (mask_.dtype == DType::kFloat) return fetch<float>(0);
    fetch<Element>(0);
  }

  // scores = scores x scale + entries, for each tile in turn.
  __device__ __forceinline__ void add(Scores& scores, float scale, int first_key) const {
    if (mask_.dtype == DType::kFloat) return add_as<float>(scores, scale, first_key);
    add_as<Element>(scores, scale, first_key);
  }

 private:
  static constexpr int kPieceBytes = 16;

  template <class Entry>
  struct alignas(2 * sizeof(Entry)) Pair {
    Entry low, high;
  };

  __device__ __forceinline__ bool is_staged(int first_key) const {
    return kStagesBias && mask_.loads_sixteen_bytes && first_key + Config::kKeyTile <= mask_.keys;
  }

  // Rows past the end read the last one's entries; their results are never used.
  __device__ __forceinline__ int query(int row) const {
    return min(first_row_ + row, mask_.queries - 1);
  }

  // Swizzled, so that the rows which are read together lie in different banks.
  template <class Entry>
  __device__ __forceinline__ static int staged_offset(int row, int piece) {
    const int swizzle = sizeof(Entry) == 2 ? row % 8 : row % 4 * 2;
    return row * Config::kKeyTile * sizeof(Entry) + (piece ^ swizzle) * kPieceBytes;
  }

  template <class Entry>
  __device__ __forceinline__ void fetch(int first_key) const {
    if (!is_staged(first_key)) return;
    constexpr int kPieces = Config::kKeyTile * sizeof(Entry) / kPieceBytes;
    const int piece = lane() % kPieces;
    const char* column = entries_ + int64_t{first_key} * sizeof(Entry) + piece * kPieceBytes;
    // The last job may have fetched a tile that it did not need. And every lane has read the stage.
    ptx::wait_for_copies<0>();
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kWarpRows; first += 32 / kPieces) {
      const int row = first + lane() / kPieces;
      copy_mask_piece(mask_, ptx::shared_address(stage_) + staged_offset<Entry>(row, piece),
                      column + query(row) * mask_.query_bytes, first_row_ + row < mask_.queries);
    }
    ptx::commit_copies();
  }

  template <class Entry>
  __device__ __forceinline__ void add_as(Scores& scores, float scale, int first_key) const {
    const auto add_pair = [&](int i, float low, float high) {
      scores[i] = fmaf(scores[i], scale, low);
      scores[i + 1] = fmaf(scores[i + 1], scale, high);
    };
    if (is_staged(first_key)) {
      ptx::wait_for_copies<0>();
      __syncwarp();
      read_stage<Entry>(add_pair);
      fetch<Entry>(first_key + Config::kKeyTile);
      return;
    }

    const int own_first_key = first_key + lane() % 4 * 2;
    const auto row = [&](int i) { return query(lane() / 4 + 8 * row_half(i)); };
    if (mask_.loads_pairs && first_key + Config::kKeyTile <= mask_.keys) {
#pragma unroll
      for (int i = 0; i < Config::kKeyTile / 2; i += 2) {
        const auto* pairs =
            reinterpret_cast<const Pair<Entry>*>(entries_ + row(i) * mask_.query_bytes);
        const Pair<Entry> pair = (pairs + own_first_key / 2)[i / 4 * 4];
        add_pair(i, float(pair.low), float(pair.high));
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < Config::kKeyTile / 2; ++i) {
      const int key = min(own_first_key + score_column(i), mask_.keys - 1);
      scores[i] = fmaf(scores[i], scale, float(mask_.entry<Entry>(entries_, row(i), key)));
      if (i % 8 == 7) __syncwarp();  // keeps few addresses alive at once, so that nothing spills
    }
  }

  template <class Entry, class AddPair>
  __device__ __forceinline__ void read_stage(AddPair add_pair) const {
    if constexpr (sizeof(Entry) == 2) {
#pragma unroll
      for (int step = 0; step < Config::kKeyTile / kStep; ++step) {
        uint32_t pairs[4];
        ptx::load_matrices(pairs, ptx::shared_address(stage_) +
                                      staged_offset<Entry>(lane() % 16, 2 * step + lane() / 16));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float2 pair = unpack<Element>(pairs[i]);
          add_pair(8 * step + 2 * i, pair.x, pair.y);
        }
      }
    } else {
#pragma unroll
      for (int i = 0; i < Config::kKeyTile / 2; i += 2) {
        const int offset =
            staged_offset<Entry>(lane() / 4 + 8 * row_half(i), i / 4 * 2 + lane() % 4 / 2);
        const float2 pair = reinterpret_cast<const float2*>(stage_ + offset)[lane() % 2];
        add_pair(i, pair.x, pair.y);
      }
    }
  }

  const Mask& mask_;
  const char* entries_;
  int first_row_;
  char* stage_;
};

}  // namespace cookbook::hopper
