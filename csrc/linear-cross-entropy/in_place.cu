// A language model's logits are its largest tensor, and training holds several copies of them. But
// each row's loss and gradient need only that row. So `torch.matmul` makes a chunk of rows at a
// time, this kernel overwrites the chunk with its gradient, and two more products use that up
// before the next chunk takes its place. Peak memory should fall to the chunk and the gradients.
#include "linear-cross-entropy/logits.cuh"
#include "linear-cross-entropy/rounding.cuh"

namespace cookbook::cross_entropy {

void run(const Call& call) { call.output_count == 2 ? launch_logits(call) : launch_rounding(call); }

}  // namespace cookbook::cross_entropy

COOKBOOK_ENTRY(cookbook::cross_entropy::run)
