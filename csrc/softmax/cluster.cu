// A vocabulary's row is as large as all the registers of an SM, so one block must read most of it
// twice. Hopper can launch a cluster: up to eight blocks that run at the same time and can write to
// each other's shared memory. Each holds a part of the row, and sends the others its maximum and
// sum. The bytes read from DRAM should fall to one pass again.
#include "softmax/held.cuh"

namespace cookbook::softmax {

// Small blocks share an SM, so that one loads while another waits for its cluster.
constexpr TeamLimits kLimits{.blocks = kMostBlocks, .split_above = 128};

void run(const Call& call) {
  if (call.input_count == 1) {
    launch_forward<8, true>(call, kLimits);
  } else {
    launch_backward<4, true>(call, kLimits);
  }
}

}  // namespace cookbook::softmax

COOKBOOK_ENTRY(cookbook::softmax::run)
