// A candidate for a + b. One thread writes one element of the contiguous output.
// Argument i of (a, b) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor a, Tensor b, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  store(out, i, load(a, offset_of(a, i)) + load(b, offset_of(b, i)));
}

void run(const Call& call) {
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], call.inputs[1], out,
                 out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
