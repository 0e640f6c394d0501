// Which block computes what. Each head's query rows are cut into parts of at most one row tile
// for each consumer; a part is one job. The order is fixed in advance, so no counter in global
// memory is needed.
#pragma once

#include <algorithm>
#include <climits>

#include "attention/hopper/job.cuh"

namespace cookbook::hopper {

struct Schedule {
  // Where later rows may see more keys, jobs come sorted by length. Many masks are causal too.
  static constexpr bool kByLength =
      Features::kCausal || Features::kWindow || Mask::kKind == MaskKind::kTiles;

  int blocks;
  int jobs;
  int heads;      // of all batches
  int row_tiles;  // of one head
  int parts;      // of one head
  int section_heads;

  static Schedule of(const Tensor& q, const Arguments& arguments, int sms) {
    const int64_t heads = q.size[0] * q.size[1], row_tiles = ceil_div(q.size[2], kRowTile);
    // The parts of packed sequences are counted on the GPU. This is their likely number.
    const int64_t parts =
        Features::kPacked ? ceil_div(row_tiles, Config::kConsumers) + arguments.packing.given / 2
                          : best_parts(heads, row_tiles, sms);
    const int64_t most_jobs = heads * (Features::kPacked ? arguments.packing.most_parts : parts);
    require(std::max(heads * row_tiles, most_jobs) < INT_MAX / 2, "too many query rows");
    const int jobs = heads * parts;

    // Shorter sections balance badly; the keys of longer ones no longer fit the L2 cache.
    constexpr int kSectionWaves = 2;
    const int sections = std::max(1, (jobs + sms / 2) / (kSectionWaves * sms));
    return {int(Config::kPersistent ? std::min<int64_t>(most_jobs, sms) : most_jobs),
            jobs,
            int(heads),
            int(row_tiles),
            int(parts),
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

  // Every other wave of sorted jobs is dealt backwards, to even them out.
  __device__ __forceinline__ int index_in(int wave) const {
    const bool backwards = kByLength && wave % 2 == 1;
    return wave * blocks + (backwards ? blocks - 1 - blockIdx.x : blockIdx.x);
  }

  __device__ __forceinline__ bool has_job_in(int wave, const Arguments& arguments) const {
    return index_in(wave) < (Features::kPacked ? heads * arguments.packing.summary->parts : jobs);
  }

  // Called by a whole warp.
  __device__ __forceinline__ Job job_in(int wave, const Arguments& arguments) const {
    Job job;
    Span tiles;
    if constexpr (Features::kPacked) {
      const Packing& packing = arguments.packing;
      const int listed = packing.summary->parts;
      const Place place = by_length(index_in(wave), listed);
      const Part part = packing.parts[listed - 1 - place.part];
      job.batch = 0, job.head = place.head;
      job.packed = packing.sequences[part.sequence];
      job.packed_index = part.sequence - Packing::kAddedAtEachEnd;
      job.keys = {job.packed.keys, job.packed.keys};
      tiles = RowCutter::row_tiles(job.packed, part.index);
    } else {
      const Place place = kByLength ? by_length(index_in(wave), parts) : by_head(index_in(wave));
      job.batch = place.head / arguments.heads, job.head = place.head % arguments.heads;
      job.keys = arguments.mask.key_range(job.batch, job.head);
      tiles = {first_tile_of(place.part), first_tile_of(place.part + 1)};
    }
    job.first_row = tiles.begin * kRowTile, job.row_tiles = tiles.size();
    if constexpr (Mask::kKind == MaskKind::kTiles) {
      ShownTiles(arguments.tile_map, job).count(job);
    } else {
      const Span keys = key_tiles_for(job.sequence(arguments),
                                      {job.first_row, tiles.end * kRowTile}, job.keys.end);
      job.first_key_tile = keys.begin, job.steps = keys.size();
    }
    return job;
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
  __device__ __forceinline__ Place by_length(unsigned index, unsigned parts) const {
    const unsigned section = index / (section_heads * parts), first_head = section * section_heads;
    const unsigned width = min(section_heads, heads - first_head);
    const unsigned place = index - first_head * parts, rank = place / width;
    const bool longest_first = (unsigned(heads - 1) / section_heads - section) % 2 == 0;
    return {first_head + place % width, longest_first ? parts - 1 - rank : rank};
  }
};

}  // namespace cookbook::hopper
