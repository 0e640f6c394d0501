// A candidate for relu(x). One thread writes one element of the contiguous output.
// Argument i of (x, addend, upstream) is call.inputs[i] if it is a tensor, and call.scalars[i] if
// it is a number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor x, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const float value = load(x, offset_of(x, i));
  store(out, i, value <= 0 ? 0 : value);  // fmaxf would turn NaN into 0
}

void run(const Call& call) {
  decline_unless(!call.inputs[1].present() && !call.inputs[2].present(), "it is plain ReLU");
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], out, out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
