// The logits' gradient. Given its row's maximum and sum, an element needs no other, so each piece
// of a row gets a block of its own, and the blocks go through memory in order.
#pragma once

#include "common/rows/team.cuh"
#include "cross-entropy/problem.cuh"

namespace cookbook::cross_entropy {

template <int kSlots, bool kAligned>
__global__ void gradients(Problem problem, const float2* stats, const float* divisor,
                          Numbers upstream, Rows<Element> output, unsigned pieces) {
  const auto& [logits, targets, weights, reduction] = problem;
  const unsigned row = blockIdx.x / pieces * blockDim.y + threadIdx.y;
  if (row >= logits.count) return;
  const Element* x = logits[row];
  Share<kLanes, kSlots, kAligned> share(Team{}, x, logits.width);
  share.first += blockIdx.x % pieces * kSlots * share.step;

  const float2 summary = stats[row];
  float scale = upstream[reduction == Reduction::kNone ? row : 0];
  const float mean_over = reduction == Reduction::kMean ? *divisor : 1;
  const int target = targets.checked(targets.classes[row], logits.width);
  if (target == kIgnored) return share.store(output[row], [](int, int) { return 0.f; });

  const auto held = share.load(x);
  scale *= problem.weight_of(target) / mean_over;
  const Gradient gradient({summary.x, summary.y}, target, logits.width, targets.smoothing, scale);
  share.store(output[row], [&](int slot, int lane) {
    return gradient(held(slot, lane), share.column(slot, lane));
  });
}

// After the forward pass's inputs come its statistics and divisor, and the loss's gradient.
template <int kSlots>
void launch_backward(const Call& call, const TeamLimits& limits) {
  const Problem problem(call);
  const Rows<Element> output(call.outputs[0]);
  with_constant(problem.logits.is_aligned(kLanes) && output.is_aligned(kLanes), [&](auto aligned) {
    const int threads = ceil_div(vectors_in(output.width, kLanes, aligned), kSlots);
    const unsigned pieces = ceil_div(threads, limits.threads);
    Launch shape = teams_for(output.count, ceil_div(threads, pieces), limits);
    shape.grid.x *= pieces;
    launch<gradients<kSlots, aligned>>(call, shape, problem, call.inputs[3].as<float2>(),
                                       call.inputs[4].as<float>(), Numbers(call.inputs[5]), output,
                                       pieces);
  });
}

}  // namespace cookbook::cross_entropy
