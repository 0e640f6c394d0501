// A candidate for silu(gate) * up. One thread writes one element of the contiguous output.
// Argument i of (gate, up, upstream, gelu, tanh) is call.inputs[i] if it is a tensor, and
// call.scalars[i] if it is a number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor gate, Tensor up, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const float x = load(gate, offset_of(gate, i));
  store(out, i, x / (1 + expf(-x)) * load(up, offset_of(up, i)));
}

void run(const Call& call) {
  decline_unless(!call.inputs[2].present() && !call.scalars[3], "it is SwiGLU's forward pass");
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], call.inputs[1], out,
                 out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
