// Eager PyTorch computes silu(gate) * up in two kernels, and its gradients in three. Each writes a
// result that the next reads back, so a training step moves 14 arrays. Here each pass is one
// kernel, and the backward one computes the activation again instead of reading it: 8 arrays move.
// The arithmetic hides behind the loads, so DRAM throughput is the metric to watch.
//
//     forward    reads gate, up              writes out = silu(gate) up
//     backward   reads gate, up, upstream    writes upstream up silu'(gate), upstream silu(gate)
#include <algorithm>

#include "common/rows/part.cuh"
#include "common/rows/rows.cuh"
#include "swiglu/activations.cuh"

namespace cookbook::swiglu {

struct Config {
  using Element = ELEMENT;
  static constexpr int kThreads = THREADS;
  // What a thread takes from each array. More of it keeps more bytes on their way from DRAM.
  static constexpr int kLoadBytes = LOAD_BYTES;
};
using Element = Config::Element;
constexpr int kLanes = Config::kLoadBytes / sizeof(Element);
using Vector = rows::Vector<Element, kLanes>;

// Each operand has a row stride of its own, as the halves of one projection need.
struct Matrix {
  Element* data;
  int64_t row_stride;

  explicit Matrix(const Tensor& tensor)
      : data(tensor.as<Element>()), row_stride(tensor.size[0] > 1 ? tensor.stride[0] : 0) {}
};

// This thread's part of every operand. Offsets have 64 bits: a tensor may pass 2^31 elements.
template <bool kAligned>
struct Place {
  uint64_t row;
  rows::Part<kLanes, kAligned, uint64_t> part;

  __device__ Place(uint64_t row_count, uint64_t width) {
    const uint64_t index = uint64_t{blockIdx.x} * Config::kThreads + threadIdx.x;
    const uint64_t parts = ceil_div(width, kLanes);
    row = row_count == 1 ? index >= parts : index / parts;  // dense tensors come as one long row
    part = {index - row * parts, width};
  }

  __device__ Vector load(Matrix from) const { return part.load(from.data + row * from.row_stride); }
  template <class Function>
  __device__ void store(Matrix to, Function value) const {
    part.store(to.data + row * to.row_stride, value);
  }
};

template <class Activation, bool kAligned>
__global__ void __launch_bounds__(Config::kThreads)
    gate_forward(int64_t row_count, int64_t width, Matrix gates, Matrix ups, Matrix out) {
  const Place<kAligned> place(row_count, width);
  if (place.row >= row_count) return;
  const Vector gate = place.load(gates), up = place.load(ups);
  place.store(out, [&](int i) { return Activation::of(gate[i]).value * up[i]; });
}

template <class Activation, bool kAligned>
__global__ void __launch_bounds__(Config::kThreads)
    gate_backward(int64_t row_count, int64_t width, Matrix gates, Matrix ups, Matrix upstreams,
                  Matrix gate_gradient, Matrix up_gradient) {
  const Place<kAligned> place(row_count, width);
  if (place.row >= row_count) return;
  const Vector gate = place.load(gates), up = place.load(ups), upstream = place.load(upstreams);
  Activated activated[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) activated[i] = Activation::of(gate[i]);
  place.store(gate_gradient, [&](int i) { return upstream[i] * up[i] * activated[i].slope; });
  place.store(up_gradient, [&](int i) { return upstream[i] * activated[i].value; });
}

template <class Activation>
void run_with(const Call& call) {
  const Tensor *in = call.inputs, *out = call.outputs;
  const int64_t row_count = out->size[0], width = out->size[1];
  const Launch shape{
      .grid = unsigned(ceil_div(row_count * ceil_div(width, kLanes), Config::kThreads)),
      .block = Config::kThreads};
  // The outputs are fresh and dense, so their rows are aligned wherever the width is.
  const bool is_aligned =
      width % kLanes == 0 && std::all_of(in, in + call.input_count, [](const Tensor& tensor) {
        const Matrix matrix(tensor);
        return uintptr_t(matrix.data) % Config::kLoadBytes == 0 && matrix.row_stride % kLanes == 0;
      });
  rows::with_constant(is_aligned, [&]<bool kAligned>(std::bool_constant<kAligned>) {
    if (call.input_count == 2) {
      launch<gate_forward<Activation, kAligned>>(call, shape, row_count, width, Matrix(in[0]),
                                                 Matrix(in[1]), Matrix(out[0]));
    } else {
      launch<gate_backward<Activation, kAligned>>(call, shape, row_count, width, Matrix(in[0]),
                                                  Matrix(in[1]), Matrix(in[2]), Matrix(out[0]),
                                                  Matrix(out[1]));
    }
  });
}

// Takes matrices of one shape, and the activation's number among `ACTIVATIONS` in variants.py.
void run(const Call& call) {
  constexpr void (*kRuns[])(const Call&) = {run_with<Silu<Element>>, run_with<Gelu<Element>>,
                                            run_with<TanhGelu<Element>>};
  kRuns[int(call.scalars[0])](call);
}

}  // namespace cookbook::swiglu

COOKBOOK_ENTRY(cookbook::swiglu::run)
