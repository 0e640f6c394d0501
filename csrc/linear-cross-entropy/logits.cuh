// A row of logits gives its loss, and becomes its own gradient. As in the softmax, a team holds
// the row in its registers, and reads again only the pieces that did not fit.
#pragma once

#include "common/rows/team.cuh"
#include "cross-entropy/formula.cuh"

namespace cookbook::cross_entropy {

constexpr bool kClusters = CLUSTERS;
constexpr int kSlots = kClusters ? 8 : 4;
// Small blocks share an SM, so that one loads while another waits for its cluster.
constexpr TeamLimits kLimits =
    kClusters ? TeamLimits{.threads = 256, .blocks = kMostBlocks, .split_above = 128}
              : TeamLimits{};
constexpr int kBlocksOnAnSm = kClusters ? 3 : 1;  // of the largest size
constexpr int kNoColumn = -1;

// The target's logit is reached both alone and inside a vector, which the compiler may take for
// different memory.
__device__ __forceinline__ void keep_order() { asm volatile("" ::: "memory"); }

// With `scales`, a row becomes its gradient times its scale.
template <bool kAligned>
__global__ __launch_bounds__(kLimits.threads, kBlocksOnAnSm) void losses_and_gradients(
    Rows<Element> logits, Targets targets, const float* scales, float* losses) {
  Team<kClusters> team;
  const unsigned row = team.index();
  const int64_t given_target = targets.of(row, logits.count);
  Element* x = logits[row];
  Share<kLanes, kSlots, kAligned> share(team, x, logits.width_of(row));
  const int first_column = share.first;

  Held<Element, kLanes, kSlots> held;
  MaxAndSum part;
  Gaps gaps;
  for (;; share.next()) {
    held = share.load(x, -INFINITY);
    const float old_max = part.max;
    part = absorb(part, held);
    if (targets.smoothing > 0) gaps.absorb(share, held, old_max, part.max);
    if (share.is_last()) break;
  }
  // The loss falls to the thread that will overwrite the target's logit, so no other can race it.
  const int target = targets.checked(given_target, logits.width);
  const bool has_target =
      target != kIgnored && target >= first_column && (target - first_column) % share.step < kLanes;
  const float at_target = has_target ? float(x[target]) : 0;
  keep_order();
  const float scale = scales && row < logits.count ? scales[row] : 0;

  const MaxAndSum whole = team.merge(part);
  const float mean_gap =
      targets.smoothing > 0 ? team.sum(gaps.below(part.max, whole.max)) / logits.width : 0;
  if (row >= logits.count) return;
  if (has_target) losses[row] = targets.loss(whole, at_target, mean_gap);
  if (target == kIgnored && team.rank() == 0) losses[row] = 0;
  if (!scales) return;

  if (target == kIgnored) {
    for (;; share.previous()) {
      share.store(x, [](int, int) { return 0.f; });
      if (share.is_first()) return;
    }
  }
  const Gradient gradient(whole, target, logits.width, targets.smoothing, scale);
  for (;; held = share.load(x)) {
    share.store(x, [&](int slot, int lane) { return gradient(held(slot, lane), kNoColumn); });
    if (share.is_first()) break;
    share.previous();
  }
  keep_order();
  // A store of its own, since comparing every column with the target would spill registers.
  if (has_target) x[target] = Element(gradient(at_target, target));
}

// Takes the targets and the scales. Overwrites the logits, and gives the losses.
inline void launch_logits(const Call& call) {
  const Rows<Element> logits(call.outputs[0]);
  const Targets targets{call.inputs[0].as<int64_t>(), int64_t(call.scalars[0]),
                        float(call.scalars[1])};
  const float* scales = call.inputs[1].present() ? call.inputs[1].as<float>() : nullptr;
  with_constant(logits.is_aligned(kLanes), [&](auto aligned) {
    const int threads = ceil_div(vectors_in(logits.width, kLanes, aligned), kSlots);
    launch<losses_and_gradients<aligned>>(call, teams_for(logits.count, threads, kLimits), logits,
                                          targets, scales, call.outputs[1].as<float>());
  });
}

}  // namespace cookbook::cross_entropy
