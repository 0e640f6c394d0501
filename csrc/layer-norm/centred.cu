// LayerNorm subtracts the row's mean first. The variance as mean(x²) - mean(x)² needs only one
// reduction, but cancels to noise where the mean is far above the spread. The row is in registers
// anyway, so a second reduction costs no memory traffic: the first finds a pivot near the mean, and
// the second sums the distances from it. Their mean is what rounding took from the pivot. All else
// is RMSNorm's kernels, so the same bytes should move as fast.
#if BACKWARD
#include "rms-norm/backward.cuh"
#else
#include "rms-norm/forward.cuh"
#endif

namespace cookbook::norms {

// With n = (x - mean(x)) / deviation(x), and g the output's gradient times the weight:
//
//   y = n * weight + bias        dx = (g - mean(g) - n * mean(g * n)) / deviation(x)
struct Centred {
  static constexpr bool kHasBias = true;
  static constexpr bool kHasResidual = false;

  struct Normaliser {
    float pivot, scale, shift;

    // From the sums of d = x - pivot, and of its square.
    __device__ __forceinline__ static Normaliser of(float pivot, float2 sums, Averaging by) {
      const float mean = sums.x * by.inverse_width;
      const float variance = fmaf(-mean, mean, sums.y * by.inverse_width);
      const float scale = rsqrtf((variance < 0 ? 0 : variance) + by.eps);  // NaN stays NaN
      return {pivot, scale, -mean * scale};
    }

    __device__ __forceinline__ float operator()(float x) const {
      return fmaf(x - pivot, scale, shift);
    }
  };

  struct Terms {
    Normaliser normalise;
    float mean, along;  // of g, and of g * n

    __device__ __forceinline__ float dx(float n, float g) const {
      return fmaf(-n, along, g - mean) * normalise.scale;
    }
  };

  template <class Team, class Each>
  __device__ __forceinline__ static Normaliser measure(Team& team, Averaging by, Each each) {
    float total = 0;
    each([&](float x, bool real) { total += x; });
    const float pivot = team.sum(total) * by.inverse_width;

    float2 sums{};
    each([&](float x, bool real) {
      const float d = real ? x - pivot : 0;
      sums = {sums.x + d, fmaf(d, d, sums.y)};
    });
    return Normaliser::of(pivot, team.sum(sums), by);
  }

  template <class Team, class Each>
  __device__ __forceinline__ static Terms terms(Team& team, Averaging by, Each each) {
    float total = 0;
    each([&](float x, float g, bool real) { total += x; });
    const float pivot = team.sum(total) * by.inverse_width;

    float4 sums{};
    each([&](float x, float g, bool real) {
      const float d = real ? x - pivot : 0;
      sums = {sums.x + d, fmaf(d, d, sums.y), sums.z + g, fmaf(g, d, sums.w)};
    });
    sums = team.reduce(sums, [](float4 a, float4 b) {
      return float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
    });
    const Normaliser normalise = Normaliser::of(pivot, {sums.x, sums.y}, by);
    const float along = fmaf(sums.w, normalise.scale, sums.z * normalise.shift);
    return {normalise, sums.z * by.inverse_width, along * by.inverse_width};
  }
};

}  // namespace cookbook::norms

#if BACKWARD
COOKBOOK_ENTRY(cookbook::norms::run_backward<cookbook::norms::Centred>)
#else
COOKBOOK_ENTRY(cookbook::norms::run_forward<cookbook::norms::Centred>)
#endif
