// A job is some rows of one head, with a tile of them for each consumer. Its steps are the tiles of
// keys that any of those rows see.
#pragma once

#include "attention/hopper/arguments.cuh"

namespace cookbook::hopper {

// The key tiles that these rows need: at least one, even if it is all hidden. Neither end ever
// moves back as the rows move on, so a job's tiles hold those of each of its consumers.
__device__ __forceinline__ Span key_tiles_for(const Sequence& sequence, Span rows, int end_key) {
  if constexpr (Features::kSkipTiles) end_key = sequence.end_key(rows.end, end_key);
  const int end = max(1, ceil_div(end_key, Config::kKeyTile));
  if constexpr (!Features::kWindow || !Features::kSkipTiles) return {0, end};
  return {min(sequence.first_key(rows.begin) / Config::kKeyTile, end - 1), end};
}

struct Job {
  int batch, head;
  int first_row;
  int row_tiles;  // consumers beyond this many sit the job out
  KeyRange keys;
  int steps;
  int first_key_tile;  // with a window

  Sequence packed;
  int packed_index;                    // as the caller counts the sequences
  Span own_steps[Config::kConsumers];  // with a tile map

  __device__ __forceinline__ const Sequence& sequence(const Arguments& arguments) const {
    return Features::kPacked ? packed : arguments.whole;
  }

  __device__ __forceinline__ Span rows_of(int consumer) const {
    return {first_row + consumer * kRowTile, first_row + (consumer + 1) * kRowTile};
  }

  // The steps that a consumer takes part in.
  __device__ __forceinline__ Span steps_of(int consumer, const Arguments& arguments) const {
    if (consumer >= row_tiles) return {0, 0};
    if constexpr (Mask::kKind == MaskKind::kTiles) return own_steps[consumer];
    const Span tiles = key_tiles_for(sequence(arguments), rows_of(consumer), keys.end);
    const int first = Features::kWindow ? first_key_tile : 0;
    return {tiles.begin - first, tiles.end - first};
  }
};

// The key tile of one step, which under a tile map only the producer can work out.
struct StepNote {
  int key_tile : 31;
  bool is_full : 1;  // for every consumer
};

// Walks the key tiles in which a tile map shows something to any of a job's consumers.
class ShownTiles {
 public:
  __device__ __forceinline__ ShownTiles(const TileMap& map, const Job& job)
      : map_(map),
        first_row_(map.row(job.batch, job.head, job.first_row / kRowTile)),
        rows_(job.row_tiles) {}

  // Fills in the job's steps. A consumer takes all from the first that it needs to the last. Called
  // by a whole warp, whose lane c works for consumer c.
  __device__ __forceinline__ void count(Job& job) const {
    Span own{-1, 1};
    int steps = 0;
    for (int word = 0; word < map_.words; ++word) {
      const uint32_t mine = lane() < rows_ ? map_.kinds_of(first_row_ + lane(), word).shown : 0;
      const uint32_t anyones = __reduce_or_sync(~0u, mine);
      if (mine != 0) {
        if (own.begin < 0) own.begin = steps + __popc(anyones & ~mine & (mine - 1));
        own.end = steps + __popc(anyones << __clz(mine));
      }
      steps += __popc(anyones);
    }
    job.steps = max(steps, 1);
#pragma unroll
    for (int consumer = 0; consumer < Config::kConsumers; ++consumer) {
      job.own_steps[consumer] = {max(__shfl_sync(~0u, own.begin, consumer), 0),
                                 __shfl_sync(~0u, own.end, consumer)};
    }
  }

  // Called by a whole warp. A job that sees nothing gets tile 0.
  __device__ __forceinline__ StepNote next() {
    while (left_.shown == 0) {
      if (++word_ >= map_.words) return {0, false};
      const TileKinds own = map_.kinds_of(first_row_ + min(lane(), rows_ - 1), word_);
      left_ = {__reduce_or_sync(~0u, own.shown), __reduce_and_sync(~0u, own.full)};
    }
    const int place = __ffs(left_.shown) - 1;
    left_.shown &= left_.shown - 1;
    return {word_ * TileMap::kTilesInWord + place, bool(left_.full >> place & 1)};
  }

 private:
  const TileMap& map_;
  int first_row_, rows_;
  int word_ = -1;
  TileKinds left_ = {};
};

// How packing.cuh cuts a sequence into jobs. The first part is the one with fewer rows, since
// under a causal mask it has the fewest keys too.
struct RowCutter {
  __device__ static int parts(const Sequence& sequence) {
    return ceil_div(sequence.queries, Config::kConsumers * kRowTile);
  }

  __device__ static Span row_tiles(const Sequence& sequence, int part) {
    const int later_tiles = (parts(sequence) - 1 - part) * Config::kConsumers;
    const int end = ceil_div(sequence.queries, kRowTile) - later_tiles;
    return {max(0, end - Config::kConsumers), end};
  }

  __device__ static int cost(const Sequence& sequence, int part) {
    const Span tiles = row_tiles(sequence, part);
    return key_tiles_for(sequence, {tiles.begin * kRowTile, tiles.end * kRowTile}, sequence.keys)
        .size();
  }

  __device__ static void note(int, const Sequence&) {}
};

}  // namespace cookbook::hopper
