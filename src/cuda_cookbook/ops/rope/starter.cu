// A candidate for rope(q, k, cos, sin). One thread writes one element of a contiguous output.
// Argument i of (q, k, cos, sin, q_upstream, k_upstream) is call.inputs[i].
#include "common/candidate.cuh"

namespace candidate {

using namespace cookbook;

// x is [batch, heads, tokens, dim], and the tables are [batch or 1, tokens, dim].
__global__ void kernel(Tensor x, Tensor cos, Tensor sin, Tensor out, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  const int64_t dim = x.size[3], head = x.size[2] * dim, batch = i / (x.size[1] * head);
  const int64_t in_table = batch % cos.size[0] * head + i % head;
  const float partner =
      i % dim < dim / 2 ? -load(x, offset_of(x, i + dim / 2)) : load(x, offset_of(x, i - dim / 2));
  store(out, i,
        load(x, offset_of(x, i)) * load(cos, offset_of(cos, in_table)) +
            partner * load(sin, offset_of(sin, in_table)));
}

void run(const Call& call) {
  decline_unless(!call.inputs[4].present(), "it is the forward pass");
  for (int i = 0; i < 2; ++i) {
    const Tensor& out = call.outputs[i];
    launch<kernel>(call, one_thread_each(out.numel()), call.inputs[i], call.inputs[2],
                   call.inputs[3], out, out.numel());
  }
}

}  // namespace candidate

COOKBOOK_ENTRY(candidate::run)
