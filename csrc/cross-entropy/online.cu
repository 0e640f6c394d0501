// PyTorch writes the logarithms of all the probabilities, and on the way back a gradient for each,
// though the loss needs one of them in a row. The online softmax gives a row's maximum and sum in
// one pass that writes nothing else, and so need not hold the row. The backward pass makes the
// probabilities again from those two numbers. Three trips over the logits are left: two reads and a
// write. DRAM's throughput should be a copy's.
#include "cross-entropy/backward.cuh"
#include "cross-entropy/forward.cuh"

namespace cookbook::cross_entropy {

void run(const Call& call) {
  // Eight vectors a thread keep more bytes in flight, but leave a short row so few threads that
  // their loads no longer fill a cache line.
  constexpr int kShortRow = 32 * kLanes;
  if (call.input_count > 3) {
    launch_backward<2>(call, {.threads = 128});
  } else if (Problem(call).logits.width <= kShortRow) {
    launch_forward<4>(call, {});
  } else {
    // Larger blocks make fewer streams through DRAM, but few rows then end in a long, thin wave.
    constexpr int kManyRows = 2048;
    const int threads = Problem(call).logits.count >= kManyRows ? kLargestTeam : kLargestTeam / 2;
    launch_forward<8>(call, {.threads = threads, .fill_to = 256});
  }
}

}  // namespace cookbook::cross_entropy

COOKBOOK_ENTRY(cookbook::cross_entropy::run)
