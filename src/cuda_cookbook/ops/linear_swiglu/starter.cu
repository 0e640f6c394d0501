// A candidate for silu(x @ gate_weight.T) * (x @ up_weight.T). One thread sums both products for
// one element of the contiguous output.
// Argument i of (x, gate_weight, up_weight, upstream) is call.inputs[i].
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

__device__ float at(const Tensor& matrix, int64_t row, int64_t column) {
  return load(matrix, row * matrix.stride[0] + column * matrix.stride[1]);
}

__global__ void kernel(Tensor x, Tensor gate_weight, Tensor up_weight, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const int64_t row = i / out.size[1], column = i % out.size[1];
  float gate = 0, up = 0;
  for (int64_t k = 0; k < x.size[1]; ++k) {
    gate += at(x, row, k) * at(gate_weight, column, k);
    up += at(x, row, k) * at(up_weight, column, k);
  }
  store(out, i, gate / (1 + expf(-gate)) * up);
}

void run(const Call& call) {
  decline_unless(!call.inputs[3].present(), "it is the forward pass");
  const Tensor& out = call.outputs[0];
  launch<kernel>(call, one_thread_each(out.numel()), call.inputs[0], call.inputs[1], call.inputs[2],
                 out, out.numel());
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
