// PyTorch writes the logarithms of all the probabilities, and on the way back a gradient for each,
// though the loss needs one of them in a row. The online softmax gives a row's maximum and sum in
// one pass that writes nothing else, and so need not hold the row. The backward pass makes the
// probabilities again from those two numbers. Three trips over the logits are left: two reads and a
// write. DRAM's throughput should be a copy's.
#include "cross-entropy/backward.cuh"
#include "cross-entropy/forward.cuh"

namespace cookbook::cross_entropy {

void run(const Call& call) {
  if (call.input_count > 3) return launch_backward<2>(call, {.threads = 128});

  // Eight vectors a thread keep more bytes in flight, but leave a short row so few threads that
  // their loads no longer fill a cache line.
  constexpr int kShortRow = 32 * kLanes, kSlots = 8;
  // Larger blocks make fewer streams through DRAM. But with few rows, the last blocks would each
  // walk a long row while the GPU stands empty, so there a cluster shares the row.
  constexpr int kManyRows = 2048, kThreads = kLargestTeam / 2;
  const Rows<const Element> logits(call.inputs[0]);
  if (logits.width <= kShortRow) {
    launch_forward<kSlots / 2>(call, {});
  } else if (logits.count >= kManyRows) {
    launch_forward<kSlots>(call, {.threads = kLargestTeam, .fill_to = kThreads});
  } else if (kOverlap && logits.width > kLargestTeam * kSlots * kLanes) {
    launch_forward<kSlots, kOverlap>(
        call, {.threads = kThreads, .blocks = kMostBlocks, .split_above = kThreads});
  } else {
    launch_forward<kSlots>(call, {.threads = kThreads, .fill_to = kThreads});
  }
}

}  // namespace cookbook::cross_entropy

COOKBOOK_ENTRY(cookbook::cross_entropy::run)
