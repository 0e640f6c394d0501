// From a tile's scores to its weights, for one warp: the cap, the mask, the softmax and dropout.
#pragma once

#include <climits>

#include "attention/hopper/masking.cuh"
#include "attention/hopper/shared.cuh"

namespace cookbook::hopper {

class Weigher {
 public:
  // `most_hopeful_tiles` is the warp's memory, from job to job, of a guess that failed.
  __device__ __forceinline__ Weigher(const Arguments& arguments, const Job& job,
                                     const WarpRows& rows, char* bias_stage,
                                     int& most_hopeful_tiles)
      : softmax(arguments.scale),
        arguments_(arguments),
        rows_(rows),
        mask_(arguments, rows, job.keys, bias_stage),
        most_hopeful_tiles_(most_hopeful_tiles),
        hopeful_tiles_(min(most_hopeful_tiles, mask_.first_touched_tile())) {
    if constexpr (Features::kDropout) {
      const int sequence = Features::kPacked ? job.packed_index : job.batch;
      stream_ = arguments.dropout.stream(unsigned(sequence) * arguments.heads + job.head);
    }
  }

  // Under a tile map: fetches the coming tile's bits, while the tensor cores still work on it.
  __device__ __forceinline__ void expect(StepNote note) {
    const TileMap& map = arguments_.tile_map;
    const int row = map.row(rows_.batch, rows_.head, rows_.first_row / kRowTile);
    mask_.set_bits(note.is_full
                       ? kAllScores
                       : map.bits_of(row, note.key_tile, threadIdx.x % ptx::kWarpgroupThreads));
  }

  // No product may be writing to `output`.
  template <bool kFirstTile>
  __device__ __forceinline__ void weigh(int tile, Scores& scores, Weights& weights,
                                        Output& output) {
    if (!weigh_hopefully<kFirstTile>(tile, scores, weights)) {
      if constexpr (Features::kCap) arguments_.cap.apply(scores);
      mask_.apply(scores, tile * Config::kKeyTile);
      softmax.weigh<kFirstTile>(scores, weights, output);
      if constexpr (kStartsMasked) is_tame_ = softmax.is_tame();
    }
    if constexpr (Features::kDropout) drop(tile, weights);
  }

  // The first half of weigh(), for Order::kOverlapped.
  __device__ __forceinline__ Correction exponentiate(int tile, Scores& scores) {
    static_assert(Config::kOrder != Order::kOverlapped || !Features::kDropout);
    if constexpr (Features::kCap) arguments_.cap.apply(scores);
    mask_.apply(scores, tile * Config::kKeyTile);
    return softmax.exponentiate<false>(scores);
  }

  Softmax softmax;

 private:
  // Whether tiles that need no masking may follow some that do.
  static constexpr bool kStartsMasked = Features::kWindow || Mask::kKind == MaskKind::kTiles;

  template <bool kFirstTile>
  __device__ __forceinline__ bool weigh_hopefully(int tile, const Scores& scores,
                                                  Weights& weights) {
    if constexpr (Config::kRescale != Rescale::kOptimistic || Mask::kKind == MaskKind::kGeneral) {
      return false;
    } else if constexpr (kStartsMasked) {
      // A row's first tile may show it only a key or two, so one failed guess says little.
      if (tries_left_ == 0 || !is_tame_ || mask_.touches(tile * Config::kKeyTile)) return false;
      if (softmax.try_weights<kFirstTile>(scores, weights, arguments_.cap)) return true;
      --tries_left_;
      return false;
    } else {
      // Scores that once outgrew a guess are likely to do so again, so the warp then stops
      // guessing.
      if (tile >= hopeful_tiles_) return false;
      if (softmax.try_weights<kFirstTile>(scores, weights, arguments_.cap)) return true;
      most_hopeful_tiles_ = hopeful_tiles_ = 0;
      return false;
    }
  }

  // After the softmax has summed them. The output is rescaled once, at the end.
  __device__ __forceinline__ void drop(int tile, Weights& weights) const {
    const int column = tile * Config::kKeyTile + lane() % 4 * 2;
    arguments_.dropout.draw<true, Config::kKeyTile / 2>(
        stream_, rows_.row(0), column, [&](int i, bool is_kept) {
          if (!is_kept) weights[i / 8][i / 2 % 4] &= i % 2 ? 0x0000FFFF : 0xFFFF0000;
        });
  }

  const Arguments& arguments_;
  WarpRows rows_;
  WarpMask mask_;
  int& most_hopeful_tiles_;
  int hopeful_tiles_;
  int tries_left_ = 2;
  bool is_tame_ = true;
  Dropout::Stream stream_;
};

static_assert(Config::kKeyTile == kBitsTile || Mask::kKind != MaskKind::kTiles);

}  // namespace cookbook::hopper
