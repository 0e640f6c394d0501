// The backward pass as one kernel that reads x and dy once. One block stays on each SM, and its
// teams take row after row. Sums in registers leave room for few warps, too few to keep memory
// busy, so each thread has its share of later rows on the way to shared memory while it works.
#pragma once

#include "common/ptx/async_copy.cuh"
#include "rms-norm/columns.cuh"

namespace cookbook::norms::one_pass {

// A thread has 16 columns, which with their weights and sums need up to 128 registers.
constexpr int kThreads = 512;
constexpr int kSlots = 16 / kLanes;
// The two SMs of a pair can always be given to one cluster, so that none is left idle.
constexpr int kMostBlocks = kClusters ? 2 : 1;
constexpr bool kPrefetches = PREFETCH;
// One row on the way for each team is usually fastest. A block whose rows come to no more than this
// leaves memory idle, and takes two.
constexpr int kTooFewBytes = 24 << 10;

using Share = rows::Share<kLanes, kSlots, true>;
using Held = rows::Held<Element, kLanes, kSlots>;

// A ring in shared memory, as [stage, tensor, slot, thread] vectors. A thread reads only what it
// copied itself, so it needs no barrier.
class Ring {
 public:
  __device__ __forceinline__ Ring(Vector* memory, int tensors)
      : own_(memory + threadIdx.y * blockDim.x + threadIdx.x), tensors_(tensors) {}

  // A row past the last arrives as zeros.
  __device__ __forceinline__ void fetch(int stage, int tensor, const Share& share,
                                        const rows::Rows<const Element>& from, unsigned row) const {
    const Element* source = from[row];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const bool exists = share.column(slot) < from.width_of(row);
      ptx::copy_16_bytes_async(ptx::shared_address(at(stage, tensor, slot)),
                               exists ? source + share.column(slot) : from.data, exists);
    }
  }

  __device__ __forceinline__ Held read(int stage, int tensor) const {
    Held held;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) held.slot[slot] = *at(stage, tensor, slot);
    return held;
  }

  static int bytes(int stages, int tensors) {
    return stages * tensors * kSlots * kThreads * sizeof(Vector);
  }

 private:
  __device__ __forceinline__ Vector* at(int stage, int tensor, int slot) const {
    return own_ + ((stage * tensors_ + tensor) * kSlots + slot) * kThreads;
  }

  Vector* own_;
  int tensors_;
};

template <class Formula>
__global__ void __launch_bounds__(kThreads, 1)
    kernel(const Backward p, const unsigned teams, const int stages) {
  // A warp's copies are merged into whole requests only where they fill whole lines of the ring.
  extern __shared__ __align__(128) Vector memory[];
  rows::Team<kClusters> team;
  const Share share(team, p.x.data, p.x.width);
  const bool has_dsum = Formula::kHasResidual && p.dsum.data;
  const Ring ring(memory, 2 + has_dsum);

  // A turn past the last gives a row that is too large either way, as the subtraction wraps.
  const auto row_of = [&](unsigned turn) { return LAST_ROWS_FIRST ? p.x.count - 1 - turn : turn; };
  const auto fetch = [&](int stage, unsigned turn) {
    ring.fetch(stage, 0, share, p.x, row_of(turn));
    ring.fetch(stage, 1, share, p.dy, row_of(turn));
    if (has_dsum) ring.fetch(stage, 2, share, p.dsum, row_of(turn));
    ptx::commit_copies();
  };

  follow_previous_kernel();
  if constexpr (kOverlapsLaunches) ptx::let_next_kernel_launch();
  if constexpr (kPrefetches) {
    for (int stage = 0; stage < stages; ++stage) fetch(stage, team.index() + stage * teams);
  }
  Columns<Formula, kSlots> columns(p, share);

  // All of a block's teams go round as often as its first, since they reduce together.
  int stage = 0;
  for (unsigned turn = team.index(); turn - threadIdx.y < p.x.count; turn += teams) {
    if constexpr (!kPrefetches) fetch(stage, turn);
    stages == 1 ? ptx::wait_for_copies<0>() : ptx::wait_for_copies<1>();
    const Held x = ring.read(stage, 0), dy = ring.read(stage, 1);
    const Held dsum = has_dsum ? ring.read(stage, 2) : Held{};
    if constexpr (kPrefetches) fetch(stage, turn + stages * teams);
    stage = stage + 1 == stages ? 0 : stage + 1;

    const auto terms = Formula::terms(team, p.by, [&](auto visit) {
      share.for_each([&](int slot, int lane) {
        visit(x(slot, lane), dy(slot, lane) * columns.factors(slot, lane), share.has(slot, lane));
      });
    });
    if (turn < p.x.count) columns.take_row(share, terms, x, dy, dsum, p.dx[row_of(turn)]);
  }

  ptx::wait_for_copies<0>();  // the last zeros must land before the ring becomes scratch
  if (p.partials) {
    columns.write_partials(p, share, team.index() / blockDim.y, reinterpret_cast<float*>(memory));
  }
}

inline bool takes(const Backward& p) {
  return p.x.width <= kMostBlocks * kThreads * kSlots * kLanes && p.x.is_aligned(kLanes) &&
         p.dy.is_aligned(kLanes) && p.dsum.is_aligned(kLanes) && p.dx.is_aligned(kLanes);
}

// Returns how many rows of partial sums it writes.
template <class Formula>
int run(const Call& call, const Backward& p, int most_parts) {
  Launch shape = rows::teams_for(
      p.x.count, ceil_div(p.x.width, kSlots * kLanes),
      {.threads = kThreads, .blocks = kMostBlocks, .split_above = kThreads, .fill_to = kThreads});
  const int resident = std::max<int>(1, sm_count(call) / shape.cluster);
  const int parts = std::min({resident, int(shape.grid.x / shape.cluster), most_parts});
  shape.grid = parts * shape.cluster;
  const int tensors = p.dsum.data ? 3 : 2;
  const int turn_bytes = tensors * shape.block.y * p.x.width * sizeof(Element) / shape.cluster;
  // Two stages of fp32 would not fit the shared memory of every card.
  const int stages = kPrefetches && sizeof(Element) == 2 && turn_bytes <= kTooFewBytes ? 2 : 1;
  shape.shared_bytes = Ring::bytes(stages, tensors);
  launch<kernel<Formula>>(call, overlapped(shape), p, parts * shape.block.y, stages);
  return parts;
}

}  // namespace cookbook::norms::one_pass
