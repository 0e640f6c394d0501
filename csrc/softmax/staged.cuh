// The forward pass of softmax on short, ragged rows. common/rows/staged.cuh says how.
#pragma once

#include "common/rows/online.cuh"
#include "common/rows/staged.cuh"
#include "softmax/problem.cuh"

namespace cookbook::softmax {

template <class T, int kSlots>
__global__ __launch_bounds__(StagedTeam::kBlockThreads) void staged_forward(Staged<T> rows) {
  const StagedTeam team;
  rows.template change_rows<kSlots>(-INFINITY, [&](float (&values)[kSlots]) {
    float max = MaxAndSum{}.max, sum = 0;
#pragma unroll
    for (const float x : values) max = fmaxf(max, x);
    max = team.max(max);
#pragma unroll
    for (float& x : values) sum += x = exp_below(x, max);
    const float scale = 1 / team.sum(sum);
#pragma unroll
    for (float& x : values) x *= scale;
  });
}

// Returns false, and launches nothing, for other rows. In fp32, memory takes twice as long anyway.
template <class T, class U>
bool try_staged_forward(const Call& call, const Rows<const T>& input, const Rows<U>& output) {
  if constexpr (sizeof(U) == 2) {
    return try_staged<10, 14, 20>(input, output, [&](auto slots, const Launch& shape, auto rows) {
      launch<staged_forward<T, slots>>(call, shape, rows);
    });
  } else {
    return false;
  }
}

}  // namespace cookbook::softmax
