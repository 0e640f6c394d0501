// The weight's gradient is a sum down each column, over all rows. A thread keeps to the same
// columns from row to row, and sums them in its registers. Each block then writes one row of
// partial sums, and a last small kernel adds those. No step is atomic, so the bits never vary.
#pragma once

#include "rms-norm/config.cuh"

namespace cookbook::norms {

// A weight, a bias or one's gradient. These are touched so seldom that the type can be a run-time
// value.
struct Parameter {
  void* data;  // may be null
  DType dtype;

  explicit Parameter(const Tensor& tensor)
      : data(tensor.present() ? tensor.data : nullptr), dtype(tensor.dtype) {}

  template <class Function>
  __device__ __forceinline__ auto typed(Function function) const {
    if (dtype == DType::kHalf) return function(static_cast<fp16*>(data));
    if (dtype == DType::kBFloat16) return function(static_cast<bf16*>(data));
    return function(static_cast<float*>(data));
  }
};

struct Backward {
  rows::Rows<const Element> dy, x, dsum;  // dsum, the gradient of x + residual, may be absent
  rows::Rows<Element> dx;
  Parameter weight;
  Averaging by;
  float weight_offset;
  float* partials;  // [parts, 1 or 2, width]; null if no parameter wants its gradient

  // What multiplies the normalised elements, from this column on.
  __device__ __forceinline__ rows::Vector<float, kLanes> factors(int column) const {
    return weight.typed([&](const auto* from) {
      const auto loaded = rows::load<kLanes, false>(from, column, from ? x.width : 0, 1);
      return rows::Vector<float, kLanes>::of([&](int i) { return loaded[i] + weight_offset; });
    });
  }
};

// One thread's columns.
template <class Formula, int kSlots>
struct Columns {
  static constexpr int kSums = 1 + Formula::kHasBias;
  static constexpr int kCount = kSlots * kLanes;
  using Held = rows::Held<Element, kLanes, kSlots>;

  rows::Held<float, kLanes, kSlots> factors;
  float sums[kSums][kCount] = {};  // of the weight's gradient, then the bias's

  template <class Share>
  __device__ __forceinline__ Columns(const Backward& p, const Share& share) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) factors.slot[slot] = p.factors(share.column(slot));
  }

  // Writes a row's dx, and adds the row to the sums.
  template <class Share>
  __device__ __forceinline__ void take_row(const Share& share, typename Formula::Terms terms,
                                           const Held& x, const Held& dy, const Held& dsum,
                                           Element* dx) {
    share.store(dx, [&](int slot, int lane) {
      const float n = terms.normalise(x(slot, lane)), upstream = dy(slot, lane);
      sums[0][slot * kLanes + lane] += upstream * n;
      if constexpr (Formula::kHasBias) sums[1][slot * kLanes + lane] += upstream;
      const float own = terms.dx(n, upstream * factors(slot, lane));
      return Formula::kHasResidual ? own + dsum(slot, lane) : own;
    });
  }

  // Adds up the block's teams, which have the same columns, and writes the result as this `part`.
  // `scratch` has kCount floats for each thread.
  template <class Share>
  __device__ __forceinline__ void write_partials(const Backward& p, const Share& share, int part,
                                                 float* scratch) const {
    const int threads = blockDim.x * blockDim.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
    for (int which = 0; which < kSums; ++which) {
      __syncthreads();  // until nobody needs what the scratch held
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        using Floats = rows::Vector<float, kLanes>;
        reinterpret_cast<Floats*>(scratch)[slot * threads + thread] =
            Floats::of([&](int lane) { return sums[which][slot * kLanes + lane]; });
      }
      __syncthreads();

      float* partials = p.partials + int64_t{part * kSums + which} * p.x.width;
      const int span = blockDim.x * kLanes;  // the block's columns in one slot
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const float* terms = scratch + slot * threads * kLanes;
        for (int at = thread; at < span; at += threads) {
          float total = 0;
          for (int team = 0; team < blockDim.y; ++team) total += terms[team * span + at];
          const int column = share.column(slot) - int(threadIdx.x) * kLanes + at;
          if (rows::is_inside(column, p.x.width)) partials[column] = total;
        }
      }
    }
  }
};

// A block takes 32 columns. Its warps share out the parts, and then each finishes one column.
// blockIdx.y is 0 for the weight and 1 for the bias.
__global__ void __launch_bounds__(rows::kWarp* rows::kWarp)
    add_partials(const float* partials, int parts, int width, Parameter dweight, Parameter dbias) {
  __shared__ float tile[rows::kWarp][rows::kWarp + 1];  // padded against bank conflicts
  const int first = blockIdx.x * rows::kWarp, lane = threadIdx.x, warp = threadIdx.y;
  follow_previous_kernel();

  float total = 0;
  if (first + lane < width) {
#pragma unroll 8
    for (int part = warp; part < parts; part += rows::kWarp) {
      total += partials[int64_t(part * gridDim.y + blockIdx.y) * width + first + lane];
    }
  }
  tile[warp][lane] = total;
  __syncthreads();
  total = rows::reduce_in_warp(tile[lane][warp], rows::Add{});

  const Parameter gradient = blockIdx.y ? dbias : dweight;
  if (gradient.data && lane == 0 && first + warp < width) {
    gradient.typed([&]<class T>(T* to) { to[first + warp] = T(total); });
  }
}

}  // namespace cookbook::norms
