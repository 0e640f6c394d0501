// The backward pass for heads wider than 128. dK and dV of 64 keys would then fill all of a
// warpgroup's registers, and K and V alone more than half of shared memory. Halving the key tile
// would double the traffic of dQ's sums, which is near its limit already. So this kernel keeps 128
// keys, and runs twice: once for dV, and once for dK and dQ. That is six products for five.
//
// No shared memory is left for parcels, so each thread adds its dQ to the sums in L2 itself.
#include "attention-backward/passes.cuh"
#include "attention-backward/wide_consumer.cuh"

namespace cookbook::attention_backward {

template <Pass kPass>
__device__ __forceinline__ void load_item(const Problem& problem, WideShared<kPass>& shared) {
  using Shared = WideShared<kPass>;
  const Item& item = shared.item;
  const int key_row = item.key_tile * kKeyTile, key_head = item.kv_head / problem.shares;
  const uint32_t landed = shared.keys_landed.address();
  shared.keys_landed.expect(sizeof(KeyTile) + Shared::kMakesDk * sizeof(ValueTile));
  shared.k.load(problem.key_side(problem.k, item, key_head), key_row, landed, ptx::Evict::kFirst);
  if constexpr (Shared::kMakesDk) {
    shared.v().load(problem.key_side(problem.v, item, key_head), key_row, landed,
                    ptx::Evict::kFirst);
  }

  auto queries = shared.query_ring(), grad_outs = shared.grad_out_ring();
  Step step = problem.step(item, 0);
#pragma unroll 1
  for (int done = 0; done < item.steps; ++done, step = problem.after(item, step)) {
    const int row = problem.query_tile(step) * kQueryTile;
    const auto load_queries = [&] {
      const int slot = queries.next_empty();
      const uint32_t full = queries.full(slot);
      ptx::barrier_expect_bytes(full, sizeof(QueryTile) + sizeof(RowTerms));
      shared.q[slot].load(problem.query_side(problem.q, item, step.head), row, full,
                          ptx::Evict::kNormal);
      ptx::bulk_load(ptx::shared_address(&shared.row_terms[slot]),
                     problem.row_terms + problem.tile_index(item, step), sizeof(RowTerms), full);
    };
    // In the order in which their slots come free.
    if constexpr (!Shared::kMakesDk) load_queries();
    if constexpr (Shared::kStages == 1) {
      const HeadTiles q = problem.query_side(problem.q, item, step.head);
      for (int column = 0; column < Config::kHeadDim; column += kPanel) q.prefetch(row, column);
    }
    const int slot = grad_outs.next_empty();
    ptx::barrier_expect_bytes(grad_outs.full(slot), sizeof(GradOutTile));
    shared.grad_out[slot].load(problem.query_side(problem.grad_out, item, step.head), row,
                               grad_outs.full(slot), ptx::Evict::kNormal);
    if constexpr (Shared::kMakesDk) load_queries();
  }
}

// One block for each item. It draws a ticket all the same, since deterministic mode waits for
// lower ones, and blocks need not start in their order.
template <Pass kPass>
__global__ void __launch_bounds__(kThreads, 1)
    wide_gradients(const __grid_constant__ Problem problem) {
  extern __shared__ __align__(kSwizzleAlignment) char memory[];
  auto& shared = *reinterpret_cast<WideShared<kPass>*>(memory);
  ptx::wait_for_previous_kernel();
  if (threadIdx.x == 0) {
    shared.init_barriers();
    problem.item(atomicAdd(problem.next_ticket + (kPass == Pass::kValues), 1), shared.item);
  }
  __syncthreads();
  if (shared.item.steps < 0) return;

  const int warp = ptx::warp_index();
  if (warp < kWarpsPerGroup) {
    ptx::shrink_registers_to<kProducerRegisters>();
    if (warp == 0 && shared.item.steps > 0 && ptx::elect_one()) load_item(problem, shared);
  } else {
    ptx::grow_registers_to<kConsumerRegisters>();
    WideConsumer<kPass>{problem, shared, uniform_copy(shared.item), warp / kWarpsPerGroup - 1}
        .run();
  }
}

template <Pass kPass>
void launch_pass(const Call& call, const Passes& passes) {
  launch<wide_gradients<kPass>>(call,
                                {.grid = unsigned(passes.most_items()),
                                 .block = kThreads,
                                 .shared_bytes = sizeof(WideShared<kPass>),
                                 .overlap_previous = true},
                                passes.problem);
}

// With values of 128 and no feature that needs registers, all three gradients just fit at once.
template <bool kOnePass>
void launch_passes(const Call& call, const Passes& passes) {
  if constexpr (kOnePass) {
    launch_pass<Pass::kBoth>(call, passes);
  } else {
    launch_pass<Pass::kValues>(call, passes);
    launch_pass<Pass::kKeys>(call, passes);
  }
}

void run(const Call& call) {
  const Passes passes(call);
  passes.before();
  launch_passes<ONE_PASS>(call, passes);
  passes.after();
}

}  // namespace cookbook::attention_backward

COOKBOOK_ENTRY(cookbook::attention_backward::run)
