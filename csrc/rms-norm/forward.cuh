// The forward pass of a norm. A team of threads loads a row into its registers, reduces it, and
// writes it out, so each element is read once. What the registers cannot hold is read again.
#pragma once

#include "common/ptx/prefetch.cuh"
#include "common/rows/slots.cuh"
#include "rms-norm/held.cuh"
#include "rms-norm/staged.cuh"

namespace cookbook::norms {

// LayerNorm's instructions take nearly as long to issue as its bytes take to move.
template <class Formula>
constexpr bool kIsCostly = Formula::kHasBias;

// There is a kernel for each of three lengths of row.
template <int kCount = 4>
struct InBlock {
  static constexpr int kSlots = kCount;  // the vectors that a thread holds
  static constexpr int kThreads = kClusters ? 512 : 1024, kBlocks = 1;  // the most in a team
  static constexpr bool kHoldsAll = true;
  static constexpr int registers(bool, bool) { return std::min(32 + 8 * kSlots, 64); }
};

struct InCluster {
  static constexpr int kSlots = 8;
  static constexpr int kThreads = 512, kBlocks = rows::kMostBlocks;
  static constexpr bool kHoldsAll = true;
  // The fewest that spill nothing, since each block more on an SM hides more of the waiting.
  static constexpr int registers(bool is_aligned, bool has_residual) {
    return is_aligned || has_residual || sizeof(Weight) > sizeof(Element) ? 80 : 72;
  }
};

// Ragged rows, after the kernel of shifted.cuh.
struct AfterShifting : InCluster {
  static constexpr int registers(bool, bool) { return 80; }
};

struct Longer {
  static constexpr int kSlots = 4;
  static constexpr int kThreads = 512, kBlocks = kClusters ? rows::kMostBlocks : 1;
  static constexpr bool kHoldsAll = false;
  static constexpr int registers(bool, bool) { return 128; }
};

// An SM asks for no memory while it reduces and writes its rows. So each block asks the L2 cache
// for what a later block will want: its share of a long row, or several short rows that lie
// together.
template <int kSlots>
__device__ __forceinline__ void prefetch_later_rows(const Forward& p, unsigned row, int rank,
                                                    int width) {
  const unsigned later = row + p.rows_ahead;
  if (threadIdx.x != 0 || threadIdx.y != 0 || p.rows_ahead == 0 || later + blockDim.y > p.x.count)
    return;
  const int first = rank * kSlots * kLanes;
  const int elements = min(width - first, int(blockDim.x) * kSlots * kLanes) +
                       int(blockDim.y - 1) * p.x.width / kLanes * kLanes;
  if (elements > 0) ptx::prefetch_to_l2(p.x[later] + first, elements * int(sizeof(Element)));
}

template <class Formula, class Length, bool kAligned>
__global__ void __maxnreg__(Length::registers(kAligned, Formula::kHasResidual))
    forward(const Forward p) {
  constexpr bool kShifted = std::is_same_v<Length, AfterShifting>;
  using Piece = Body<Formula, Length::kSlots, kAligned, kShifted>;
  constexpr bool kInCluster = Length::kBlocks > 1;
  rows::Team<kInCluster> team;
  const unsigned row = team.index();
  const int width = p.x.width_of(row), middle = body_width(width, kAligned);
  const int64_t start = int64_t{row} * p.x.width;
  const int head = kAligned ? 0 : kLanes - start % kLanes;
  const Element* x = p.x[row];

  Piece body{{team, x, middle}, head};
  Edges<kAligned     ? 0
        : kInCluster ? 1
                     : kEdgeSlots>
      edges{team.rank(), team.size(), width - middle, head, middle};
  // Calls `use(piece)` on each piece that follows the held one, freshly loaded.
  const auto for_the_rest = [&](auto use) {
    if constexpr (!Length::kHoldsAll) {
      Piece piece{body.share, head};
#pragma unroll 1
      for (piece.share.next(); piece.share.remains(); piece.share.next()) {
        piece.load(x);
        use(piece);
      }
    }
  };

  if constexpr (!kShifted) follow_previous_kernel();
  edges.for_each([&](Element& element, int column) { element = x[column]; });
  body.load(x);
  if constexpr (kClusters && Length::kHoldsAll)
    prefetch_later_rows<Length::kSlots>(p, row, team.rank(), middle);
  if (Formula::kHasResidual && p.residual.data) {
    const Element* residual = p.residual[row];
    Element* sum = p.sum + start;
    body.add(residual, sum);
    edges.for_each([&](Element& element, int column) {
      sum[column] = element = Element(float(element) + float(residual[column]));
    });
    for_the_rest([&](Piece& piece) { piece.add(residual, sum); });
    x = sum;  // of which a thread reads only what it wrote
  }

  const auto normalise = Formula::measure(team, p.by, [&](auto visit) {
    body.each(visit);
    edges.for_each([&](Element element, int) { visit(float(element), true); });
    for_the_rest([&](Piece& piece) { piece.each(visit); });
  });

  if constexpr (kShifted) follow_previous_kernel();
  Element* out = p.out + start;
  edges.for_each([&](Element element, int column) {
    const float weight = p.weight ? float(p.weight[column]) : 1;
    const float bias = Formula::kHasBias && p.bias ? float(p.bias[column]) : 0;
    out[column] = Element(affine<Formula>(p, normalise(float(element)), weight, bias));
  });
  body.write(p, normalise, out);
  for_the_rest([&](Piece& piece) { piece.write(p, normalise, out); });
}

// Returns false, and launches nothing, where the rows are too long for this kernel.
template <class Formula, class Length, bool kAligned>
bool try_forward(const Call& call, const Forward& p) {
  const int vectors = body_width(p.x.width, kAligned) / kLanes;
  const int threads = std::max(ceil_div(vectors, Length::kSlots), fewest_threads(kAligned));
  if (Length::kHoldsAll && threads > Length::kBlocks * Length::kThreads) return false;
  // Small blocks pack an SM's registers best.
  rows::TeamLimits limits{
      .threads = Length::kThreads, .blocks = Length::kBlocks, .split_above = 128};
  if constexpr (std::is_same_v<Length, AfterShifting>) {
    const int first_rows = p.x.is_one_run() ? std::min(p.rows_ahead, p.x.count) : 0;
    launch_shifting(call, p.weight, p.bias, p.shifted, p.x.data, first_rows * p.x.width);
    // Once the largest cluster is reached, fewer and fuller blocks leave less filling.
    if (threads > limits.blocks * limits.split_above) limits.split_above *= 2;
  }
  launch<forward<Formula, Length, kAligned>>(
      call, overlapped(rows::teams_for(p.x.count, threads, limits)), p);
  return true;
}

template <class Formula, bool kAligned>
bool try_in_block(const Call& call, const Forward& p) {
  const int vectors = body_width(p.x.width, kAligned) / kLanes;
  // Past four warps, little of a team is filling. In fp32, memory takes twice as long anyway.
  if constexpr (kIsCostly<Formula> && sizeof(Element) == 2) {
    if (vectors <= 4 * rows::kWarp * InBlock<>::kSlots) {
      const auto run = [&](auto slots) { try_forward<Formula, InBlock<slots>, kAligned>(call, p); };
      if constexpr (kAligned) {
        rows::with_best_slots<4, 5>(vectors, fewest_threads(kAligned), run);
      } else {
        rows::with_best_slots<4, 5, 3, 2>(vectors, fewest_threads(kAligned), run);
      }
      return true;
    }
  }
  return try_forward<Formula, InBlock<>, kAligned>(call, p);
}

// Far enough to cover memory's latency. Twice as far, and lines are evicted before they are used.
constexpr int kPrefetchedBytes = 4 << 20;
// Shorter rows keep memory busy unaided, unless their arithmetic is costly.
constexpr int kShortestPrefetchedBytes = 16 << 10;

// Inputs: x, residual, weight, bias. Outputs: the norm, the sum, and room for shifted parameters.
// Scalars: eps, the weight's offset.
template <class Formula>
void run_forward(const Call& call) {
  const rows::Rows<const Element> x(call.inputs[0]), residual(call.inputs[1]);
  const rows::Rows<const Weight> weight(call.inputs[2]), bias(call.inputs[3]);
  const rows::Rows<Element> out(call.outputs[0]), sum(call.outputs[1]);
  require((uintptr_t(out.data) | uintptr_t(sum.data)) % rows::kVectorBytes == 0,
          "an output is not aligned");
  const Tensor& room = call.outputs[2];
  require(!room.present() || room.numel() >= 2 * kLanes * int64_t{x.width}, "too little room");
  const int64_t row_bytes = x.width * sizeof(Element);
  const bool is_dense = x.axes == 1 && x.stride[0] == x.width;
  // With a residual, twice the loads are in flight already.
  const bool prefetches =
      (row_bytes > kShortestPrefetchedBytes || (kIsCostly<Formula> && is_dense)) && !residual.data;
  const Forward p{
      .x = x,
      .residual = residual,
      .weight = weight.data,
      .bias = bias.data,
      .out = out.data,
      .sum = sum.data,
      .by = {1.0f / x.width, float(call.scalars[0])},
      .weight_offset = float(call.scalars[1]),
      .rows_ahead = prefetches ? int(kPrefetchedBytes / row_bytes) : 0,
      .shifted = {room.present() ? room.as<Weight>() : nullptr, body_width(x.width, false)}};
  if constexpr (sizeof(Element) == 2) {
    if (try_staged_forward<Formula>(call, p, out)) return;
  }

  const auto all_aligned = [](const auto&... each) { return (each.is_aligned(kLanes) && ...); };
  rows::with_constant(all_aligned(x, residual, weight, bias), [&](auto aligned) {
    if (try_in_block<Formula, aligned>(call, p)) return;
    if constexpr (kClusters && kIsCostly<Formula> && !aligned) {
      if (p.shifted.copies && try_forward<Formula, AfterShifting, aligned>(call, p)) return;
    }
    if constexpr (kClusters) {
      if (try_forward<Formula, InCluster, aligned>(call, p)) return;
    }
    try_forward<Formula, Longer, aligned>(call, p);
  });
}

}  // namespace cookbook::norms
