// A candidate for adding 1 to x, `steps` times. One launch does every step.
// Argument i of (x, steps) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a
// number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor x, int steps, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  float value = load(x, offset_of(x, i));
  for (int step = 0; step < steps; ++step) value += 1;
  store(out, i, value);
}

void run(const Call& call) {
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], int(call.scalars[1]), out,
                 out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
