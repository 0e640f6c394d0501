// The warp-specialised kernel's shared memory, and the rings of barriers that guard it.
#pragma once

#include <algorithm>
#include <cstddef>

#include "attention/hopper/bias.cuh"
#include "attention/hopper/job.cuh"
#include "attention/hopper/products.cuh"
#include "common/ring.cuh"

namespace cookbook::hopper {

constexpr int kConsumerWarps = 4 * Config::kConsumers;

template <int kSlots>
using RingOf =
    Ring<kSlots,
         std::conditional_t<(kSlots & (kSlots - 1)) == 0, PackedCursor<kSlots>, Cursor<kSlots>>>;

// Two slots of queries, so that the next job's arrive early. A slot of the key ring holds what one
// step multiplies: a tile of keys, and the values of the tile before it. Wide heads have room for
// only five tiles or so, which two rings of unequal length use better.
constexpr int kQuerySlots = Config::kWide ? 1 : 2;
constexpr int kQuerySlotBytes = Config::kConsumers * kQueryTileBytes;
constexpr int kKeySlotBytes = kKeyTileBytes + (Config::kWide ? 0 : kValueTileBytes);
constexpr int kKeyRingBytes = Config::kKeySlots * kKeySlotBytes;
constexpr int kValueRingBytes = Config::kValueSlots * kValueTileBytes;
using QueryRing = RingOf<kQuerySlots>;
using KeyRing = RingOf<Config::kKeySlots>;
using ValueRing = RingOf<std::max(Config::kValueSlots, 1)>;

// The producer writes a job only when every consumer has let go of the queries of the one before,
// and so has finished the one before that.
constexpr int kJobSlots = 2;

struct Shared {
  char queries[kQuerySlots][kQuerySlotBytes];
  char keys[kKeyRingBytes + kValueRingBytes];
  // The block of ones for kTensorSums, or else each warp's tile of an additive mask.
  alignas(16) char spare[std::max({Config::kTensorSums ? kOnesBytes : 0,
                                   kConsumerWarps * kBiasStageBytes, 16})];
  QueryRing::Barriers query_barriers;
  KeyRing::Barriers key_barriers;
  ValueRing::Barriers value_barriers;
  Job jobs[kJobSlots];                // guarded by the barriers of the queries' slot
  StepNote notes[Config::kKeySlots];  // and these by those of the keys'

  __device__ __forceinline__ uint32_t address() const { return ptx::shared_address(this); }

  __device__ __forceinline__ uint32_t query_slot(int slot) const {
    return address() + offsetof(Shared, queries) + slot * kQuerySlotBytes;
  }
  __device__ __forceinline__ uint32_t key_slot(int slot) const {
    return address() + uint32_t{offsetof(Shared, keys)} + slot * kKeySlotBytes;
  }
  __device__ __forceinline__ uint32_t value_slot(int slot) const {
    return key_slot(0) + kKeyRingBytes + slot * kValueTileBytes;
  }

  __device__ __forceinline__ QueryRing query_ring() const {
    return QueryRing(address() + offsetof(Shared, query_barriers));
  }
  __device__ __forceinline__ KeyRing key_ring() const {
    return KeyRing(address() + offsetof(Shared, key_barriers));
  }
  __device__ __forceinline__ ValueRing value_ring() const {
    return ValueRing(address() + offsetof(Shared, value_barriers));
  }
};
static_assert(sizeof(Shared) <= 227 * 1024, "Hopper's limit for a block");
static_assert(!(Config::kTensorSums && kStagesBias));
static_assert(Config::kWide == (Config::kValueSlots > 0));

}  // namespace cookbook::hopper
