// A candidate for x[::stride].contiguous(). One thread writes one element of the contiguous output.
// Argument i of (x, stride) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a
// number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor x, int64_t stride, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  store(out, i, load(x, offset_of(x, i * stride)));
}

void run(const Call& call) {
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], int64_t(call.scalars[1]), out,
                 out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
