// What a call asks beyond plain attention, and which of its rows a block owns.
#pragma once

#include "attention/cap.cuh"
#include "attention/dropout.cuh"
#include "attention/packing.cuh"
#include "attention/tiled/config.cuh"

namespace cookbook::attention {

// The call's arguments lie as hopper/arguments.cuh says.
struct Extras {
  float2* statistics;  // each row's reference and sum, for the backward pass; may be null
  int value_dim;
  Sequence whole;  // every sequence, unless they are packed
  bool is_packed, has_cap, has_dropout;
  const float* sinks;  // a logit for each head; may be null
  Packing packing;
  Cap cap;
  Dropout dropout;

  static Extras of(const Call& call) {
    const Tensor &q = call.inputs[0], &k = call.inputs[1], &v = call.inputs[2];
    Extras extras{call.outputs[1].as<float2>(), int(v.size[3])};
    if constexpr (Config::kBanded) {
      const Tensor &query_offsets = call.inputs[5], &key_offsets = call.inputs[6];
      const Window window = Window::of(call.scalars[2], call.scalars[3]);
      extras.whole = Sequence::whole(q, k, window);
      if (call.scalars[1] != 0) extras.whole.high = std::min(extras.whole.high, 0);  // causal
      extras.sinks = call.inputs[4].as<float>();
      if ((extras.is_packed = query_offsets.present())) {
        Workspace workspace(call.outputs[2]);
        extras.packing = Packing::of(query_offsets, key_offsets, extras.whole, window,
                                     extras.whole.queries, Config::kRows, workspace);
      }
    }
    if constexpr (Config::kCapOrDropout) {
      const Tensor& seed = call.inputs[7];
      if ((extras.has_cap = call.scalars[4] > 0))
        extras.cap = Cap::of(call.scalars[4], call.scalars[0]);
      if ((extras.has_dropout = seed.present()))
        extras.dropout = Dropout::of(seed, call.scalars[5]);
    }
    return extras;
  }
};

// The keys that a block's rows see, from the start of a tile.
__device__ __forceinline__ Span keys_in_band(const Sequence& sequence, int first_query) {
  const int end_query = min(first_query + Config::kRows, sequence.queries);
  return {sequence.first_key(first_query) / Config::kKeys * Config::kKeys,
          sequence.end_key(end_query, sequence.keys)};
}

// How packing.cuh cuts a sequence into the blocks' rows.
struct QueryCutter {
  __device__ static int parts(const Sequence& sequence) {
    return ceil_div(sequence.queries, Config::kRows);
  }
  __device__ static int cost(const Sequence& sequence, int part) {
    return ceil_div(max(0, keys_in_band(sequence, part * Config::kRows).size()), Config::kKeys);
  }
  __device__ static void note(int, const Sequence&) {}
};

// Queries and keys are counted from the start of their sequence.
struct Job {
  int batch, head;
  int sequence_index;  // as the caller counts
  Sequence sequence;
  int first_query;
  Span keys;
  bool has_owner = true;  // false outside every packed sequence

  __device__ static bool exists(const Arguments& a, const Extras& extras) {
    return !(Config::kBanded && extras.is_packed) ||
           blockIdx.x / (a.batch * a.heads) < extras.packing.summary->parts;
  }

  __device__ Job(const Arguments& a, const Extras& extras) {
    if (Config::kBanded && extras.is_packed) {
      // The plan lists the parts longest first.
      const Part part = extras.packing.parts[blockIdx.x / (a.batch * a.heads)];
      head = blockIdx.x % a.heads, batch = blockIdx.x / a.heads % a.batch;
      sequence_index = part.sequence - Packing::kAddedAtEachEnd;
      has_owner = 0 <= sequence_index && sequence_index < extras.packing.given;
      sequence = extras.packing.sequences[part.sequence];
      first_query = part.index * Config::kRows;
    } else {
      // A head's blocks are neighbours, so they share its keys in L2. Its last rows go first,
      // because under a causal mask they take longest.
      const unsigned blocks_per_head = ceil_div(a.queries, Config::kRows);
      first_query = (blocks_per_head - 1 - blockIdx.x % blocks_per_head) * Config::kRows;
      head = blockIdx.x / blocks_per_head % a.heads;
      sequence_index = batch = blockIdx.x / blocks_per_head / a.heads;
      sequence = Config::kBanded ? extras.whole : Sequence{a.queries, a.keys};
    }
    keys = Config::kBanded ? keys_in_band(sequence, first_query)
                           : Span{0, a.mask.end_key(first_query + Config::kRows, a.keys)};
  }
};

}  // namespace cookbook::attention
