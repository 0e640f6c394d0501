// The backward pass as two kernels: one goes along the rows for their terms, and one down the
// columns. It reads x and dy twice, but takes rows of any width and alignment.
#pragma once

#include "rms-norm/columns.cuh"

namespace cookbook::norms::two_passes {

constexpr int kSlots = 2;
using Share = rows::Share<kLanes, kSlots, false>;

template <class Formula>
__global__ void __launch_bounds__(rows::kMostThreads)
    along_rows(const Backward p, typename Formula::Terms* terms) {
  rows::Team team;
  const unsigned row = team.index();
  const Element *x_row = p.x[row], *dy_row = p.dy[row];
  follow_previous_kernel();

  const auto found = Formula::terms(team, p.by, [&](auto visit) {
#pragma unroll 1
    for (Share share(team, x_row, p.x.width_of(row)); share.remains(); share.next()) {
      const auto x = share.load(x_row), dy = share.load(dy_row);
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const auto factors = p.factors(share.column(slot));
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          visit(x(slot, lane), dy(slot, lane) * factors[lane], share.has(slot, lane));
        }
      }
    }
  });
  if (team.rank() == 0 && row < p.x.count) terms[row] = found;
}

constexpr int kThreads = 256;
constexpr int kBlocksPerSm = 4;

// The blocks side by side in the grid, which span a row between them.
struct AcrossGrid {
  __device__ __forceinline__ int rank() const { return blockIdx.x * blockDim.x + threadIdx.x; }
  __device__ __forceinline__ int size() const { return gridDim.x * blockDim.x; }
};

// A block's rows are gridDim.y apart, which is a multiple of kLanes. So in a tensor with one stride
// they all start equally far from a 16-byte boundary, and the same cuts suit them all.
template <class Formula>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    down_columns(const Backward p, const typename Formula::Terms* terms) {
  __shared__ alignas(rows::kVectorBytes) float scratch[kThreads * kLanes];
  const rows::Share<kLanes, 1, false> share(AcrossGrid{}, p.x[blockIdx.y], p.x.width);
  follow_previous_kernel();

  Columns<Formula, 1> columns(p, share);
#pragma unroll 1
  for (unsigned row = threadIdx.y * gridDim.y + blockIdx.y; row < p.x.count;
       row += blockDim.y * gridDim.y) {
    const auto x = share.load(p.x[row]), dy = share.load(p.dy[row]);
    rows::Held<Element, kLanes, 1> dsum{};
    if (Formula::kHasResidual && p.dsum.data) dsum = share.load(p.dsum[row]);
    columns.take_row(share, terms[row], x, dy, dsum, p.dx[row]);
  }
  if (p.partials) columns.write_partials(p, share, blockIdx.y, scratch);
}

// Returns how many rows of partial sums it writes. `most_parts` is a multiple of kLanes.
template <class Formula>
int run(const Call& call, const Backward& p, int most_parts, typename Formula::Terms* terms) {
  const int vectors = rows::vectors_in(p.x.width, kLanes, p.x.is_aligned(kLanes));
  launch<along_rows<Formula>>(
      call, overlapped(rows::teams_for(p.x.count, ceil_div(vectors, kSlots), {.threads = 512})), p,
      terms);

  const unsigned across = ceil_div(vectors, kThreads);
  Launch shape = rows::teams_for(p.x.count, ceil_div(vectors, across), {.fill_to = kThreads});
  const int resident = kBlocksPerSm * sm_count(call) / across / kLanes * kLanes;
  const int needed = ceil_div(shape.grid.x, kLanes) * kLanes;
  const int parts = std::min({std::max(resident, kLanes), needed, most_parts});
  shape.grid = dim3(across, parts);
  launch<down_columns<Formula>>(call, overlapped(shape), p, terms);
  return parts;
}

}  // namespace cookbook::norms::two_passes
