// Division by a number that the host knows, as a multiplication and a shift. A GPU has no divide
// instruction, and the 20 that stand in for one would delay a block's first load.
#pragma once

#include <bit>
#include <cstdint>

namespace cookbook::decode {

// Exact for dividends below 2^31.
struct Divisor {
  int value;
  uint32_t multiplier, shift;

  static Divisor of(int64_t value) {
    const uint32_t divisor = value > 0 ? value : 1, shift = 31 + std::bit_width(divisor - 1);
    return {int(value), uint32_t(((uint64_t{1} << shift) + divisor - 1) / divisor), shift};
  }
  __host__ __device__ operator int() const { return value; }
  __device__ int quotient(uint32_t x) const { return uint64_t{x} * multiplier >> shift; }
  __device__ int remainder(uint32_t x) const { return x - quotient(x) * value; }
};

}  // namespace cookbook::decode
