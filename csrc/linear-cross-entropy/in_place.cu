// A language model's logits are its largest tensor, and training holds several copies of them. But
// each row's loss and gradient need only that row. So `torch.matmul` makes a chunk of rows at a
// time, this kernel overwrites the chunk with its gradient, and two more products use that up
// before the next chunk takes its place. Peak memory should fall to the chunk and the gradients.
#include "common/rows/team.cuh"
#include "cross-entropy/formula.cuh"

namespace cookbook::cross_entropy {

constexpr int kSlots = 4;

// With `scales`, a row becomes its gradient times its scale.
template <bool kAligned>
__global__ __launch_bounds__(kMostThreads) void losses_and_gradients(Rows<Element> logits,
                                                                     Targets targets,
                                                                     const float* scales,
                                                                     float* losses) {
  Team team;
  const unsigned row = team.index();
  const int target = targets.checked(targets.of(row, logits.count), logits.width);
  Element* x = logits[row];
  Share<kLanes, kSlots, kAligned> share(team, x, logits.width_of(row));
  // The reduction comes between this read and any write.
  const float at_target = target == kIgnored ? 0 : float(x[target]);

  MaxAndSum part;
  Gaps gaps;
  for (;; share.next()) {
    auto held = share.load(x, -INFINITY);
    const float old_max = part.max;
    part = absorb(part, held);
    if (targets.smoothing > 0) gaps.absorb(share, held, old_max, part.max);
    if (share.is_last()) break;
  }
  const MaxAndSum whole = team.merge(part);
  const float mean_gap = team.sum(gaps.below(part.max, whole.max)) / logits.width;
  __syncwarp();  // shuffles alone order no memory
  if (row >= logits.count) return;
  if (team.rank() == 0) {
    losses[row] = target == kIgnored ? 0 : targets.loss(whole, at_target, mean_gap);
  }
  if (!scales) return;

  // Backwards, since the end of the row is the likeliest to be in the caches.
  const Gradient gradient(whole, target, logits.width, targets.smoothing, scales[row]);
  for (;; share.previous()) {
    const auto held = share.load(x);
    share.store(x, [&](int slot, int lane) {
      return target == kIgnored ? 0 : gradient(held(slot, lane), share.column(slot, lane));
    });
    if (share.is_first()) break;
  }
}

void run(const Call& call) {
  const Rows<Element> logits(call.outputs[0]);
  const Targets targets{call.inputs[0].as<int64_t>(), int64_t(call.scalars[0]),
                        float(call.scalars[1])};
  const float* scales = call.inputs[1].present() ? call.inputs[1].as<float>() : nullptr;
  with_constant(logits.is_aligned(kLanes), [&](auto aligned) {
    const int threads = ceil_div(vectors_in(logits.width, kLanes, aligned), kSlots);
    launch<losses_and_gradients<aligned>>(call, teams_for(logits.count, threads), logits, targets,
                                          scales, call.outputs[1].as<float>());
  });
}

}  // namespace cookbook::cross_entropy

COOKBOOK_ENTRY(cookbook::cross_entropy::run)
