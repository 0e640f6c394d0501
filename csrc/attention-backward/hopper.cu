// Attention's backward pass on Hopper. Storing P would take memory quadratic in the length, so each
// block keeps 128 keys, streams the queries past them and recomputes P from the saved row maximum
// and sum. dK and dV stay in registers; dQ is summed between blocks, in fp32, by the copy engine.
// Clearing and rounding those sums are memory-bound passes that leave the tensor cores idle: with
// FUSED_DQ the main kernel does both on its way, and DRAM traffic should fall.
#include <algorithm>

#include "attention-backward/consumer.cuh"
#include "attention-backward/loader.cuh"
#include "attention-backward/passes.cuh"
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

void run(const Call& call) {
  const Passes passes(call);
  passes.before();
  launch<gradients>(call,
                    {.grid = unsigned(std::min(passes.most_items(), sm_count(call))),
                     .block = kThreads,
                     .shared_bytes = sizeof(Shared),
                     .overlap_previous = true},
                    passes.problem);
  passes.after();
}

}  // namespace cookbook::attention_backward

COOKBOOK_ENTRY(cookbook::attention_backward::run)
