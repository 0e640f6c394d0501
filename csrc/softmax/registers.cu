// The row was still read twice, two bytes at a time, which keeps too few bytes in flight. Here each
// thread loads its whole share at once, in 16-byte vectors, and keeps it in registers until it is
// written. The team is as large as the row needs, from one thread to a block. Each element now
// crosses the memory bus once each way, as in a copy, and DRAM's throughput should be a copy's.
#include "softmax/held.cuh"
#include "softmax/staged.cuh"

namespace cookbook::softmax {

void run(const Call& call) {
  constexpr int kSlots = 4;  // vectors a thread; twice as many hold a row that is twice as long
  if (call.input_count == 2) return launch_backward<kSlots, false>(call, {});
  const Input input(call.inputs[0]);
  if (try_staged_forward(call, input, Output(call.outputs[0]))) return;
  if (input.width < kMostThreads * kSlots * kLanes) {
    launch_forward<kSlots, false>(call, {});
  } else {
    launch_forward<2 * kSlots, false>(call, {});
  }
}

}  // namespace cookbook::softmax

COOKBOOK_ENTRY(cookbook::softmax::run)
