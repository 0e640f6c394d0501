// RMSNorm's arithmetic, apart from how a row reaches the registers. With n = x / rms(x), and g the
// output's gradient times the weight:
//
//   y = n * weight        dx = (g - n * mean(g * n)) / rms(x)        dweight = sum of dy * n
//
// The kernels take a formula as a template argument, so LayerNorm runs on them too. `each(visit)`
// calls `visit` on this thread's elements. Those that lie past the row's end are 0, and not `real`.
#pragma once

#include "common/rows/team.cuh"

namespace cookbook::norms {

struct Averaging {
  float inverse_width;
  float eps;
};

struct RootMeanSquare {
  static constexpr bool kHasBias = false;
  static constexpr bool kHasResidual = true;

  struct Normaliser {
    float scale;

    __device__ __forceinline__ float operator()(float x) const { return x * scale; }
  };

  // All that an element's gradient needs to know of the rest of its row.
  struct Terms {
    Normaliser normalise;
    float along;  // mean(g * n)

    __device__ __forceinline__ float dx(float n, float g) const {
      return fmaf(-n, along, g) * normalise.scale;
    }
  };

  template <class Team, class Each>
  __device__ __forceinline__ static Normaliser measure(Team& team, Averaging by, Each each) {
    float squares = 0;
    each([&](float x, bool real) { squares = fmaf(x, x, squares); });
    return {rsqrtf(fmaf(team.sum(squares), by.inverse_width, by.eps))};
  }

  // The squares are summed again. That rides on a reduction which is due anyway, and spares the
  // forward pass a second output.
  template <class Team, class Each>
  __device__ __forceinline__ static Terms terms(Team& team, Averaging by, Each each) {
    float squares = 0, products = 0;
    each([&](float x, float g, bool real) {
      squares = fmaf(x, x, squares);
      products = fmaf(g, x, products);
    });
    const float2 sums = team.sum(make_float2(squares, products));
    const float scale = rsqrtf(fmaf(sums.x, by.inverse_width, by.eps));
    return {{scale}, sums.y * by.inverse_width * scale};
  }
};

}  // namespace cookbook::norms
