// The forward pass of a norm on short, ragged rows. common/rows/staged.cuh says how.
#pragma once

#include "common/rows/staged.cuh"
#include "rms-norm/held.cuh"

namespace cookbook::norms {

template <class Formula, int kSlots>
__global__ __launch_bounds__(rows::StagedTeam::kBlockThreads) void staged_forward(
    const Forward p, rows::Staged<Element> staged) {
  const rows::StagedTeam team;
  follow_previous_kernel();
  // A thread has the same columns in every row.
  Weight weights[kSlots], biases[kSlots];
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const bool has = team.has(slot, staged.width);
    weights[slot] = has && p.weight ? p.weight[team.column(slot)] : Weight(1.f);
    biases[slot] = has && Formula::kHasBias && p.bias ? p.bias[team.column(slot)] : Weight(0.f);
  }
  staged.template change_rows<kSlots>(0, [&](float (&values)[kSlots]) {
    const auto normalise = Formula::measure(team, p.by, [&](auto visit) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) visit(values[slot], team.has(slot, staged.width));
    });
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float normalised = normalise(values[slot]);
      values[slot] = affine<Formula>(p, normalised, float(weights[slot]), float(biases[slot]));
    }
  });
}

// Returns false, and launches nothing, for other rows.
template <class Formula>
bool try_staged_forward(const Call& call, const Forward& p, const rows::Rows<Element>& out) {
  const auto run = [&](auto slots, const Launch& shape, auto staged) {
    launch<staged_forward<Formula, slots>>(call, overlapped(shape), p, staged);
  };
  if (p.residual.data) return false;
  // With biases too, 20 slots take so many registers that the kernel for longer rows is faster.
  if constexpr (Formula::kHasBias) {
    return rows::try_staged<10, 14>(p.x, out, run);
  } else {
    return rows::try_staged<10, 14, 20>(p.x, out, run);
  }
}

}  // namespace cookbook::norms
