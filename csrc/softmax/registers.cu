// The row was still read twice, two bytes at a time, which keeps too few bytes in flight. Here each
// thread loads its whole share at once, in 16-byte vectors, and keeps it in registers until it is
// written. The team is as large as the row needs, from one thread to a block. Each element now
// crosses the memory bus once each way, as in a copy, and DRAM's throughput should be a copy's.
#include "softmax/held.cuh"

namespace cookbook::softmax {

void run(const Call& call) {
  if (call.input_count == 1) {
    launch_forward<4, false>(call, {});
  } else {
    launch_backward<4, false>(call, {});
  }
}

}  // namespace cookbook::softmax

COOKBOOK_ENTRY(cookbook::softmax::run)
