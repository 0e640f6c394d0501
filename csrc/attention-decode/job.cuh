// What one block does: some rows of one key head, against one range of that head's keys.
//
// The query heads that share a key head are folded into rows, a query's heads side by side:
//
//     row      0   1   2   3   4   5   6   7        with 4 heads to a group
//     query    0   0   0   0   1   1   1   1
//     head     0   1   2   3   0   1   2   3
//
// The range is cut from the sequence's length here on the device, so one launch fits every length.
#pragma once

#include "attention-decode/arguments.cuh"

namespace cookbook::decode {

struct Range {
  int begin, end;
  __device__ bool holds(int key) const { return begin <= key && key < end; }
};

struct Job {
  int sequence, kv_head, row_tile, split;
  int rows;            // that exist, of this block's kRows
  int own_page;        // of a cache without a table
  int cached;          // keys from here on are the call's new ones
  int first_position;  // of query 0, among the keys
  Range keys;
  int first_key, tiles;  // tiles start on a multiple of kPageStep, at or before keys.begin

  // The splits come first, since a cluster is made of neighbouring blocks.
  __device__ explicit Job(const Arguments& a) {
    int index = blockIdx.x;
    const auto next_digit = [&](Divisor base) {
      const int digit = base.remainder(index);
      index = base.quotient(index);
      return digit;
    };
    split = next_digit(a.splits);
    row_tile = next_digit(a.row_tiles);
    kv_head = next_digit(a.kv_heads);
    sequence = index;
    rows = min(kRows, a.group * a.queries - row_tile * kRows);

    own_page = a.batch_index.at_or(sequence, sequence);
    const int length = a.lengths.at_or(sequence, a.length), start = a.starts.at_or(sequence, 0);
    cached = min(max(length, 0), a.capacity);
    const int total = cached + a.new_keys;
    first_position = a.top_left ? 0 : total - a.queries;

    keys = {min(max(start, 0), total), total};
    keys = {seen_by(a, 0).begin, max(seen_by(a, rows - 1).end, 0)};
    first_key = keys.begin / kPageStep * kPageStep;
    const int steps = ceil_div(max(keys.end - first_key, 0), kPageStep);
    const int share = a.splits.quotient(steps + a.splits - 1) * kPageStep;
    first_key += split * share;
    keys = {max(keys.begin, first_key), min(keys.end, first_key + share)};
    tiles = keys.end > keys.begin ? ceil_div(keys.end - first_key, kTileKeys) : 0;
  }

  __device__ Row row(const Arguments& a, int in_block) const {
    const int index = row_tile * kRows + in_block;
    return {sequence, kv_head * a.group + a.group.remainder(index), a.group.quotient(index)};
  }

  // Those of the block's keys that lie in a row's window.
  __device__ Range seen_by(const Arguments& a, int in_block) const {
    const int position = first_position + row(a, in_block).query;
    return {max(keys.begin, position - a.left), min(keys.end, position + a.right + 1)};
  }
};

}  // namespace cookbook::decode
