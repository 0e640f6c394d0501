// The backward pass: a gradient that was summed in fp32 is scaled, and rounded to the inputs' type.
// `torch.mul` takes that mix of types one element at a time, at half of the memory's speed.
#pragma once

#include "common/rows/team.cuh"
#include "cross-entropy/formula.cuh"

namespace cookbook::cross_entropy {

constexpr int kSumLanes = kLanesOf<float>, kSumSlots = 4;

template <bool kAligned>
__global__ void scale_and_round(Rows<const float> sums, const float* scale, Rows<Element> rounded) {
  Team team;
  const unsigned row = team.index();
  const float factor = *scale;
  Share<kSumLanes, kSumSlots, kAligned> share(team, sums[row], sums.width_of(row));
  for (; share.remains(); share.next()) {
    const auto held = share.load(sums[row]);
    share.store(rounded[row], [&](int slot, int lane) { return factor * held(slot, lane); });
  }
}

// Takes the sums, and the scale as a tensor of one float.
inline void launch_rounding(const Call& call) {
  const Rows<const float> sums(call.inputs[0]);
  const Rows<Element> rounded(call.outputs[0]);
  with_constant(sums.is_aligned(kSumLanes) && rounded.is_aligned(kSumLanes), [&](auto aligned) {
    const int threads = ceil_div(vectors_in(sums.width, kSumLanes, aligned), kSumSlots);
    launch<scale_and_round<aligned>>(call, teams_for(sums.count, threads, {.threads = 256}), sums,
                                     call.inputs[1].as<float>(), rounded);
  });
}

}  // namespace cookbook::cross_entropy
