// A candidate for x.T.contiguous(). One thread writes one element of the contiguous output.
// Argument i of (x) is call.inputs[i] if it is a tensor, and call.scalars[i] if it is a number.
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__global__ void kernel(Tensor x, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const int64_t row = i / out.size[1], column = i % out.size[1];
  store(out, i, load(x, column * x.stride[0] + row * x.stride[1]));
}

void run(const Call& call) {
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], out, out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
