// The host's side of a norm's backward pass: one call launches all of its kernels.
#pragma once

#include "rms-norm/one_pass.cuh"
#include "rms-norm/two_passes.cuh"

namespace cookbook::norms {

// Inputs: dy, x, the weight, the sum's gradient. Outputs: dx, the gradients of the weight and the
// bias, a workspace. Scalars: eps, the weight's offset, and the rows of partial sums that the
// workspace has room for. Each row's terms come after those.
template <class Formula>
void run_backward(const Call& call) {
  using In = rows::Rows<const Element>;
  using Terms = typename Formula::Terms;
  constexpr unsigned kSums = 1 + Formula::kHasBias;
  const In x(call.inputs[1]);
  const Parameter dweight(call.outputs[1]), dbias(call.outputs[2]);
  const bool sums_columns = dweight.data || dbias.data;
  const int most_parts = call.scalars[2];
  float* workspace = call.outputs[3].as<float>();
  const int64_t partial_floats = sums_columns ? int64_t{most_parts} * kSums * x.width : 0;
  require(call.outputs[3].numel() >= partial_floats + x.count * (sizeof(Terms) / sizeof(float)),
          "the workspace is too small");

  const Backward p{.dy = In(call.inputs[0]),
                   .x = x,
                   .dsum = In(call.inputs[3]),
                   .dx = rows::Rows<Element>(call.outputs[0]),
                   .weight = Parameter(call.inputs[2]),
                   .by = {1.0f / x.width, float(call.scalars[0])},
                   .weight_offset = float(call.scalars[1]),
                   .partials = sums_columns ? workspace : nullptr};
  Terms* terms = reinterpret_cast<Terms*>(workspace + partial_floats);
  const int parts = ONE_PASS && one_pass::takes(p)
                        ? one_pass::run<Formula>(call, p, most_parts)
                        : two_passes::run<Formula>(call, p, most_parts, terms);
  if (sums_columns) {
    const Launch shape{.grid = {unsigned(ceil_div(x.width, rows::kWarp)), kSums},
                       .block = {rows::kWarp, rows::kWarp}};
    launch<add_partials>(call, overlapped(shape), p.partials, parts, x.width, dweight, dbias);
  }
}

}  // namespace cookbook::norms
