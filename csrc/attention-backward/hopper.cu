// Attention's backward pass on Hopper. Storing P would take memory quadratic in the length, so each
// block keeps 128 keys, streams the queries past them and recomputes P from the saved row maximum
// and sum. dK and dV stay in registers; dQ is summed between blocks, in fp32, by the copy engine.
// Clearing and rounding those sums are memory-bound passes that leave the tensor cores idle: with
// FUSED_DQ the main kernel does both on its way, and DRAM traffic should fall.
#include <algorithm>
#include <climits>

#include "attention-backward/consumer.cuh"
#include "attention-backward/loader.cuh"
#include "attention-backward/prepare.cuh"
#include "attention-backward/writer.cuh"

namespace cookbook::attention_backward {

__global__ void __launch_bounds__(kThreads, 1) gradients(const __grid_constant__ Problem problem) {
  extern __shared__ Shared dynamic_shared[];
  Shared& shared = dynamic_shared[0];
  if (threadIdx.x == 0) {
    shared.init_barriers();
    for (const CUtensorMap* map : {&problem.q, &problem.k, &problem.v, &problem.grad_out}) {
      ptx::prefetch_tensor_map(*map);
    }
  }
  __syncthreads();
  ptx::wait_for_previous_kernel();

  const int warp = ptx::warp_index();
  if (warp < kWarpsPerGroup) {
    ptx::shrink_registers_to<kProducerRegisters>();
    if (ptx::elect_one()) {
      if (warp < kWriters) {
        Writer{problem, shared, shared.parcels[warp], Cursor<kParcelTurns>(warp)}.run();
      } else {
        Loader{problem, shared}.run();
      }
    }
  } else {
    ptx::grow_registers_to<kConsumerRegisters>();
    const int index = warp / kWarpsPerGroup - 1;
    Consumer{problem, shared, index, Cursor<kParcelTurns>(index)}.run();
  }
}

#if !FUSED_DQ
// One block for each piece of dQ.
__global__ void __launch_bounds__(ptx::kWarpgroupThreads)
    round_dq(const __grid_constant__ Problem problem) {
  __shared__ Tile<kPanel, kPanel> square;
  const int tile = blockIdx.x / kConsumers, consumer = blockIdx.x % kConsumers;
  const int flat_head = tile / problem.query_tiles;
  float dq[kSquareShare] = {};
  add_sums(dq, reinterpret_cast<const float4*>(problem.dq_sum(blockIdx.x)));
  store_square(square.address(), dq, problem.gradient_scale);
  ptx::fence_async_proxy();
  __syncthreads();
  if (threadIdx.x > 0) return;
  ptx::tma_store(problem.dq, square.address(), piece_column(consumer),
                 tile % problem.query_tiles * kQueryTile + piece_row(consumer),
                 flat_head % problem.heads, flat_head / problem.heads);
  ptx::commit_stores();
  ptx::wait_for_store_reads<0>();
}
#endif

void share_out_workspace(Problem& problem, const Tensor& workspace, int64_t tiles) {
  problem.dq_sums = workspace.as<float>();
  problem.row_terms =
      reinterpret_cast<RowTerms*>(problem.dq_sums + tiles * kConsumers * kParcelFloats);
  problem.dq_counts = reinterpret_cast<int*>(problem.row_terms + tiles);
  problem.next_ticket = problem.dq_counts + tiles * kConsumers;
  require(problem.next_ticket < workspace.as<int>() + workspace.numel(),
          "the workspace is too small");
}

// Inputs: grad_out, out, stats, q, k, v, mask or none. Outputs: dq, dk, dv, workspace.
// dk and dv may have several heads for each of k's, which the caller then adds up.
// Scalars: scale, deterministic, heads in a band.
void run(const Call& call) {
  const Tensor &grad_out = call.inputs[0], &out = call.inputs[1], &stats = call.inputs[2],
               &q = call.inputs[3], &k = call.inputs[4], &v = call.inputs[5];
  const Tensor& dk = call.outputs[1];
  // A softmax over one key is constant, so its dS is nothing but rounding noise.
  const bool one_key = k.size[2] == 1 || (Config::kCausal && q.size[2] == 1);
  Problem problem = {
      .q = tile_map(q, kQueryTile),
      .k = tile_map(k, kKeyTile),
      .v = tile_map(v, kKeyTile),
      .grad_out = tile_map(grad_out, kQueryTile),
      .dq = tile_map(call.outputs[0], kPanel),
      .dk = tile_map(dk, kPanel),
      .dv = tile_map(call.outputs[2], kPanel),
      .mask = Mask::of(call.inputs[6], q.size[2], k.size[2], Config::kCausal),
      .heads = int(q.size[1]),
      .queries = int(q.size[2]),
      .keys = int(k.size[2]),
      .dim = int(q.size[3]),
      .kv_heads = int(dk.size[1]),
      .group = int(q.size[1] / dk.size[1]),
      .shares = int(dk.size[1] / k.size[1]),
      .query_tiles = int(ceil_div(q.size[2], kQueryTile)),
      .key_tiles = int(ceil_div(k.size[2], kKeyTile)),
      .all_kv_heads = int(dk.size[0] * dk.size[1]),
      .heads_per_band = int(call.scalars[2]),
      .scale = float(call.scalars[0]),
      .gradient_scale = one_key ? 0 : float(call.scalars[0]),
      .deterministic = call.scalars[1] != 0,
  };
  const int64_t tiles = q.size[0] * q.size[1] * problem.query_tiles;
  const int64_t items = dk.size[0] * dk.size[1] * problem.key_tiles;
  require(std::max(tiles, items) < INT_MAX / kConsumers, "attention has too many tiles to count");
  share_out_workspace(problem, call.outputs[3], tiles);

  launch<prepare_rows>(
      call, {.grid = unsigned(tiles), .block = kPrepareThreads, .overlap_previous = true}, problem,
      Rows(out), Rows(grad_out), stats.as<const float2>());
  launch<gradients>(call,
                    {.grid = unsigned(std::min<int64_t>(items, sm_count(call))),
                     .block = kThreads,
                     .shared_bytes = sizeof(Shared),
                     .overlap_previous = true},
                    problem);
#if !FUSED_DQ
  launch<round_dq>(call, {.grid = unsigned(tiles * kConsumers), .block = ptx::kWarpgroupThreads},
                   problem);
#endif
}

}  // namespace cookbook::attention_backward

COOKBOOK_ENTRY(cookbook::attention_backward::run)
