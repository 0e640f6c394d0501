// The forward pass of a norm. A team of threads loads a row into its registers, reduces it, and
// writes it out, so each element is read once. What the registers cannot hold is read again.
#pragma once

#include "rms-norm/config.cuh"

namespace cookbook::norms {

using Weight = WEIGHT;
using WeightVector = rows::Vector<Weight, kLanes>;

// The vectors that a thread holds: few while a small block can hold the row, so that many blocks
// overlap on an SM, and else as many as fit the 64 registers that 1,024 threads may each have.
#ifndef LREG
#define LREG 80
#endif
#ifndef UREG
#define UREG 128
#endif
#ifndef FEW
#define FEW 4
#endif
constexpr int kFewSlots = FEW, kManySlots = 8;
// The registers left for what is loaded beside the row: the residual, or weights and biases.
constexpr int kSpareWords = 16;

struct Forward {
  rows::Rows<const Element> x, residual;
  const Weight *weight, *bias;  // may be null
  Element *out, *sum;           // contiguous
  Averaging by;
  float weight_offset;
};

// Loads the slots kAtOnce at a time, and then uses them. A load cannot pass an earlier store, so
// taking them one by one would wait for memory once for each.
template <int kSlots, int kWords, class Load, class Use>
__device__ __forceinline__ void in_batches(Load load, Use use) {
  constexpr int kAtOnce = std::clamp(kSpareWords / kWords, 1, kSlots);
#pragma unroll
  for (int first = 0; first < kSlots; first += kAtOnce) {
    decltype(load(0)) loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) loaded[i] = load(first + i);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) use(first + i, loaded[i]);
  }
}

// The norm is that of the rounded sum, as it would be after a separate addition.
template <int kSlots, bool kAligned>
__device__ __forceinline__ void add_residual(const rows::Share<kLanes, kSlots, kAligned>& share,
                                             rows::Held<Element, kLanes, kSlots>& held,
                                             const Element* residual, Element* sum) {
  in_batches<kSlots, Vector::kWords>(
      [&](int slot) { return share.load_slot(residual, slot); },
      [&](int slot, const Vector& addend) {
        held.slot[slot] = Vector::of([&](int lane) { return held(slot, lane) + addend[lane]; });
        rows::store<kAligned>(sum, share.column(slot), share.width, held.slot[slot]);
      });
}

template <class Formula, int kSlots, bool kAligned>
__device__ __forceinline__ void write_normalised(const Forward& p,
                                                 const rows::Share<kLanes, kSlots, kAligned>& share,
                                                 const rows::Held<Element, kLanes, kSlots>& held,
                                                 typename Formula::Normaliser normalise,
                                                 Element* out) {
  struct Affine {
    WeightVector weight, bias;
  };
  const auto load_or = [&](const Weight* from, int slot, float absent) {
    return rows::load<kLanes, kAligned>(from, share.column(slot), from ? share.width : 0, absent);
  };
  in_batches<kSlots, WeightVector::kWords * (1 + Formula::kHasBias)>(
      [&](int slot) {
        return Affine{load_or(p.weight, slot, 1),
                      Formula::kHasBias ? load_or(p.bias, slot, 0) : WeightVector{}};
      },
      [&](int slot, const Affine& affine) {
        share.store_slot(out, slot, [&](int lane) {
          const float n = normalise(held(slot, lane)), weight = affine.weight[lane];
          return Formula::kHasBias ? fmaf(n, weight, affine.bias[lane])
                                   : n * (weight + p.weight_offset);
        });
      });
}

template <class Formula, int kSlots, bool kAligned>
__global__ void __maxnreg__(kSlots == kManySlots ? (kAligned ? LREG : UREG) : 64)
    forward(const Forward p) {
  constexpr bool kIsLong = kSlots == kManySlots;
  rows::Team<kIsLong && kClusters> team;
  const unsigned row = team.index();
  const int64_t start = int64_t{row} * p.x.width;
  const Element* x = p.x[row];
  const rows::Share<kLanes, kSlots, kAligned> share(team, x, p.x.width_of(row));

  // Calls `visit(piece)` on each vector that follows the held ones.
  const auto for_the_rest = [&](auto visit) {
    if constexpr (kIsLong) {
      rows::Share<kLanes, 1, kAligned> piece(team, p.x[row], share.width);
#pragma unroll 1
      for (piece.first = share.column(kSlots); piece.remains(); piece.next()) visit(piece);
    }
  };

  follow_previous_kernel();
  auto held = share.load(x);
  if (Formula::kHasResidual && p.residual.data) {
    const Element* residual = p.residual[row];
    add_residual(share, held, residual, p.sum + start);
    for_the_rest([&](const auto& piece) {
      auto more = piece.load(x);
      add_residual(piece, more, residual, p.sum + start);
    });
    x = p.sum + start;  // of which a thread reads only what it wrote
  }

  const auto normalise = Formula::measure(team, p.by, [&](auto visit) {
    share.for_each([&](int slot, int lane) { visit(held(slot, lane), share.has(slot, lane)); });
    held.keep_packed();
    for_the_rest([&](const auto& piece) {
      const auto more = piece.load(x);
      piece.for_each([&](int slot, int lane) { visit(more(slot, lane), piece.has(slot, lane)); });
    });
  });

  write_normalised<Formula>(p, share, held, normalise, p.out + start);
  for_the_rest([&](const auto& piece) {
    write_normalised<Formula>(p, piece, piece.load(x), normalise, p.out + start);
  });
}

// Inputs: x, residual, weight, bias. Outputs: the norm, the sum. Scalars: eps, the weight's offset.
template <class Formula>
void run_forward(const Call& call) {
  const rows::Rows<const Element> x(call.inputs[0]), residual(call.inputs[1]);
  const rows::Rows<const Weight> weight(call.inputs[2]), bias(call.inputs[3]);
  const rows::Rows<Element> out(call.outputs[0]), sum(call.outputs[1]);
  const Averaging by{1.0f / x.width, float(call.scalars[0])};
  const Forward p{x,        residual, weight.data, bias.data,
                  out.data, sum.data, by,          float(call.scalars[1])};

  const auto all_aligned = [](const auto&... each) { return (each.is_aligned(kLanes) && ...); };
  rows::with_constant(all_aligned(x, residual, weight, bias, out, sum), [&](auto aligned) {
    const int vectors = rows::vectors_in(x.width, kLanes, aligned);
    if (const int threads = ceil_div(vectors, kFewSlots); threads <= knob(call, 2, 512)) {
      const Launch shape = rows::teams_for(x.count, threads, {.fill_to = knob(call, 3, 128)});
      launch<forward<Formula, kFewSlots, aligned>>(call, overlapped(shape), p);
    } else {
      const Launch shape = rows::teams_for(x.count, ceil_div(vectors, kManySlots),
                                           {.threads = 512,
                                            .blocks = kClusters ? rows::kMostBlocks : 1,
                                            .split_above = knob(call, 4, 256)});
      launch<forward<Formula, kManySlots, aligned>>(call, overlapped(shape), p);
    }
  });
}

}  // namespace cookbook::norms
