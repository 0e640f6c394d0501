// Which block computes what. Each head's query rows are cut into parts of at most one row tile
// for each consumer; a part is one job. The order is fixed in advance, so no counter in global
// memory is needed.
#pragma once

#include <algorithm>
#include <climits>

#include "attention/hopper/config.cuh"
#include "attention/mask.cuh"

namespace cookbook::hopper {

struct Job {
  int batch, head;
  int first_row;
  int row_tiles;  // consumers beyond this many sit the job out
  KeyRange keys;
  int key_tiles;
};

// The key tiles that the rows before `end_row` need: at least one, even if it is all hidden.
__device__ __forceinline__ int key_tiles_for(const Mask& mask, int end_row, KeyRange keys) {
  return max(1, ceil_div(mask.end_key(end_row, keys.end), Config::kKeyTile));
}

struct Schedule {
  int blocks;
  int jobs;
  int heads;      // of all batches
  int row_tiles;  // of one head
  int parts;      // of one head
  int section_heads;

  static Schedule of(const Tensor& q, int sms) {
    const int64_t heads = q.size[0] * q.size[1], row_tiles = ceil_div(q.size[2], kRowTile);
    require(heads * row_tiles < INT_MAX / 2, "too many query rows");
    const int parts = best_parts(heads, row_tiles, sms);
    const int jobs = heads * parts;

    // Shorter sections balance badly; the keys of longer ones no longer fit the L2 cache.
    constexpr int kSectionWaves = 2;
    const int sections = std::max(1, (jobs + sms / 2) / (kSectionWaves * sms));
    return {Config::kPersistent ? std::min(jobs, sms) : jobs,
            jobs,
            int(heads),
            int(row_tiles),
            parts,
            int(ceil_div(heads, sections))};
  }

  // More and smaller parts can fill the last wave, but each job has a fixed cost and fewer busy
  // warpgroups hide less of each other's waiting.
  static int best_parts(int64_t heads, int64_t row_tiles, int sms) {
    constexpr double kJobCostInRowTiles = 0.8;
    const auto cost = [&](int64_t parts) {
      const int64_t waves = ceil_div(heads * parts, sms);
      return ceil_div(waves * row_tiles, parts) + waves * kJobCostInRowTiles;
    };
    const int64_t fewest = ceil_div(row_tiles, Config::kConsumers);
    int64_t best = fewest;
    for (int64_t parts = fewest + 1; parts <= std::min(row_tiles, fewest + 16); ++parts) {
      if (cost(parts) < cost(best)) best = parts;
    }
    return best;
  }

  // Causal jobs come sorted by length, so every other wave is dealt backwards to even them out.
  __device__ __forceinline__ int index_in(int wave) const {
    const bool backwards = Config::kCausal && wave % 2 == 1;
    return wave * blocks + (backwards ? blocks - 1 - blockIdx.x : blockIdx.x);
  }

  __device__ __forceinline__ bool has_job_in(int wave) const { return index_in(wave) < jobs; }

  // Called by a whole warp.
  __device__ __forceinline__ Job job_in(int wave, int heads_per_batch, const Mask& mask) const {
    const auto [flat_head, part] =
        Config::kCausal ? by_length(index_in(wave)) : by_head(index_in(wave));
    const int batch = flat_head / heads_per_batch, head = flat_head % heads_per_batch;
    const int first = first_tile_of(part), end = first_tile_of(part + 1);
    const KeyRange keys = mask.key_range(batch, head);
    return {batch,       head, first * kRowTile,
            end - first, keys, key_tiles_for(mask, end * kRowTile, keys)};
  }

 private:
  struct Place {
    unsigned head, part;
  };

  // The last parts take the odd tiles.
  __device__ __forceinline__ int first_tile_of(int part) const {
    const unsigned size = unsigned(row_tiles) / parts,
                   smaller = parts - unsigned(row_tiles) % parts;
    return part * size + max(0, part - int(smaller));
  }

  // A head's parts run side by side and share its keys through the L2 cache. Where a block would
  // always draw the same part, perhaps the larger one, the parts rotate from wave to wave.
  __device__ __forceinline__ Place by_head(unsigned index) const {
    const unsigned rotation = unsigned(blocks) % parts == 0 ? index / blocks : 0;
    return {index / parts, (index + rotation) % parts};
  }

  // Within a section of heads whose keys fit the L2 cache, jobs are sorted by length. Sections
  // alternate in direction so that lengths never jump, and the last ends on its shortest jobs.
  __device__ __forceinline__ Place by_length(unsigned index) const {
    const unsigned section = index / (section_heads * parts), first_head = section * section_heads;
    const unsigned width = min(section_heads, heads - first_head);
    const unsigned place = index - first_head * parts, rank = place / width;
    const bool longest_first = (unsigned(heads - 1) / section_heads - section) % 2 == 0;
    return {first_head + place % width, longest_first ? parts - 1 - rank : rank};
  }
};

}  // namespace cookbook::hopper
