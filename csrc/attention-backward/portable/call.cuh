// Reads a call's arguments, which are those of Hopper's backward pass, into a Problem.
#pragma once

#include <climits>
#include <cstring>

#include "attention-backward/portable/problem.cuh"

namespace cookbook::attention_backward {

// In their order. Those of a feature that is off are absent.
struct Inputs {
  Tensor grad_out, out, stats, q, k, v, mask, grad_lse, sinks, query_offsets, key_offsets, seed;
};
struct Outputs {
  Tensor dq, dk, dv, mask_gradient, sink_terms, workspace;
  Tensor dk_shares, dv_shares;  // with several heads for each of k's
};
struct Scalars {
  double scale, causal, left, right, cap, dropout_rate, deterministic, heads_per_band;
};

template <class Named, class Entry>
Named named(const Entry* entries, int count) {
  require(count * sizeof(Entry) == sizeof(Named),
          "attention's backward pass got the wrong arguments");
  Named result;
  std::memcpy(&result, entries, sizeof(Named));
  return result;
}

inline void share_out_workspace(Problem& problem, const Inputs& in, const Tensor& scratch,
                                Window window) {
  Workspace workspace(scratch);
  if (problem.is_packed) {
    const int sequences = in.query_offsets.size[0] - 1 + 2 * Packing::kAddedAtEachEnd;
    problem.query_tiles = problem.whole.queries / kQueryTile + sequences;
  }
  const int64_t tiles = in.q.size[0] * in.q.size[1] * problem.query_tiles;
  // First, to start on a line of L2.
  problem.dq_sums = workspace.take<float>(tiles * kQueryTile * kHeadDim);
  problem.row_terms = workspace.take<RowTerms>(tiles);
  problem.dq_counts = workspace.take<int>(tiles * kWarps);
  problem.next_ticket = workspace.take<int>(1);
  if (problem.is_packed) {
    problem.packing = Packing::of(in.query_offsets, in.key_offsets, problem.whole, window,
                                  problem.whole.keys, kKeyTile, workspace);
    problem.key_tiles = problem.packing.most_parts;
    problem.sequence_of_slot = workspace.take<int>(problem.query_tiles);
  }
  const int64_t items = int64_t{problem.all_kv_heads} * problem.key_tiles;
  require(std::max(tiles, items) < INT_MAX / kWarps, "attention has too many tiles to count");
}

inline Problem problem_of(const Inputs& in, const Outputs& out, const Scalars& scalars) {
  const Tensor& dk = out.dk_shares.present() ? out.dk_shares : out.dk;
  const Tensor& dv = out.dv_shares.present() ? out.dv_shares : out.dv;
  const Window window = Window::of(scalars.left, scalars.right);
  Sequence whole = Sequence::whole(in.q, in.k, window);
  if (scalars.causal != 0) whole.high = std::min(whole.high, 0);
  // A softmax over one key is constant, so its dS is nothing but rounding noise.
  const bool one_key = whole.keys == 1 || (scalars.causal != 0 && whole.queries == 1);
  const bool is_constant = one_key && !in.sinks.present() && !in.grad_lse.present();
  Problem problem{
      .q = Matrices(in.q),
      .k = Matrices(in.k),
      .v = Matrices(in.v),
      .out = Matrices(in.out),
      .grad_out = Matrices(in.grad_out),
      .dq = Matrices(out.dq),
      .dk = Matrices(dk),
      .dv = Matrices(dv),
      .mask_gradient = Matrices(out.mask_gradient),
      .mask = Mask::of(in.mask, whole.queries, whole.keys, scalars.causal != 0),
      .whole = whole,
      .dim = int(in.q.size[3]),
      .value_dim = int(in.v.size[3]),
      .heads = int(in.q.size[1]),
      .kv_heads = int(dk.size[1]),
      .group = int(in.q.size[1] / dk.size[1]),
      .shares = int(dk.size[1] / in.k.size[1]),
      .all_kv_heads = int(dk.size[0] * dk.size[1]),
      .heads_per_band = int(scalars.heads_per_band),
      .query_tiles = ceil_div(whole.queries, kQueryTile),
      .key_tiles = ceil_div(whole.keys, kKeyTile),
      .scale = float(scalars.scale),
      .gradient_scale = is_constant ? 0 : float(scalars.scale),
      .deterministic = scalars.deterministic != 0,
      .is_packed = in.query_offsets.present(),
      .has_cap = scalars.cap > 0,
      .has_dropout = in.seed.present(),
  };
  require(problem.group == 1 || problem.mask.head_bytes == 0 || Config::kHasBias,
          "the heads of an item must share their mask of keys");
  if (problem.has_cap) problem.cap = Cap::of(scalars.cap, scalars.scale);
  if (problem.has_dropout) problem.dropout = Dropout::of(in.seed, scalars.dropout_rate);
  share_out_workspace(problem, in, out.workspace, window);
  return problem;
}

}  // namespace cookbook::attention_backward
