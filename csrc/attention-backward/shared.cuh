// The main kernel's shared memory, and the barriers that guard it.
#pragma once

#include "attention-backward/problem.cuh"
#include "common/ptx/shared.cuh"
#include "common/ring.cuh"

namespace cookbook::attention_backward {

// Panels of swizzled rows, one after the other.
template <int kRows, int kColumns>
struct alignas(kSwizzleAlignment) Tile {
  static constexpr int kPanelBytes = kRows * kSwizzleBytes;
  Element elements[kRows * kColumns];

  __device__ static constexpr uint32_t offset(uint32_t row, uint32_t column) {
    return column / kPanel * kPanelBytes + row * kSwizzleBytes + column % kPanel * sizeof(Element);
  }

  __device__ uint32_t address(int row = 0, int column = 0) const {
    return ptx::shared_address(this) + offset(row, column);
  }
};

using KeyTile = Tile<kKeyTile, Config::kHeadDim>;
using QueryTile = Tile<kQueryTile, Config::kHeadDim>;
using ScoreTile = Tile<kKeyTile, kQueryTile>;

struct alignas(kSwizzleAlignment) Parcel {
  float4 vectors[kParcelFloats / 4];

  __device__ uint32_t square(int index) const {
    return ptx::shared_address(this) + index * kSquareBytes;
  }
};

// One arrival for a whole warp, after all its lanes' reads and writes.
__device__ __forceinline__ void arrive_as_warp(uint32_t barrier) {
  __syncwarp();
  if (ptx::elect_one()) ptx::barrier_arrive(barrier);
}

struct Barrier {
  uint64_t state;

  __device__ uint32_t address() const { return ptx::shared_address(this); }
  __device__ void arrive() { ptx::barrier_arrive(address()); }
  __device__ void expect(int bytes) { ptx::barrier_expect_bytes(address(), bytes); }
  __device__ void wait(uint32_t parity) { ptx::barrier_wait(address(), parity); }
};

// The loader fills all three rings. The consumers read them all, and the writers the items.
constexpr int kItemSlots = 2;
using ItemRing = Ring<kItemSlots>;
using KeyRing = Ring<kKeyStages>;
using QueryRing = Ring<Config::kQueryStages>;

// Parcels are numbered as the consumers take turns, and parcel n uses the buffer of writer n % 3.
// Turn n % 6 thus belongs to one consumer and one writer, and neither can miss a phase.
constexpr int kParcelTurns = kConsumers * kWriters;

struct Shared {
  KeyTile k[kKeyStages], v[kKeyStages];
  QueryTile q[Config::kQueryStages], grad_out[Config::kQueryStages];
  ScoreTile ds;
  Parcel parcels[kWriters];
  RowTerms row_terms[Config::kQueryStages];
  Item items[kItemSlots];

  ItemRing::Barriers item_barriers;
  KeyRing::Barriers key_barriers;
  QueryRing::Barriers query_barriers;
  // Each consumer writes its keys' rows of dS and reads all of them.
  Barrier ds_written, ds_read;
  // A writer opens its buffer to a consumer, which then hands it back packed.
  Barrier parcel_open[kParcelTurns], parcel_packed[kParcelTurns];

  __device__ ItemRing item_ring() const { return ItemRing(ptx::shared_address(&item_barriers)); }
  __device__ KeyRing key_ring() const { return KeyRing(ptx::shared_address(&key_barriers)); }
  __device__ QueryRing query_ring() const {
    return QueryRing(ptx::shared_address(&query_barriers));
  }

  __device__ void init_barriers() {
    item_ring().init(kConsumerWarps + kWriters);
    key_ring().init(kConsumerWarps);
    query_ring().init(kConsumerWarps);
    ptx::barrier_init(ds_written.address(), kConsumerWarps);
    ptx::barrier_init(ds_read.address(), kConsumerWarps);
    for (Barrier& barrier : parcel_open) ptx::barrier_init(barrier.address(), 1);
    for (Barrier& barrier : parcel_packed) ptx::barrier_init(barrier.address(), kWarpsPerGroup);
    ptx::fence_barrier_init();
  }
};

static_assert(sizeof(Shared) <= 227 * 1024, "more shared memory than a Hopper block can have");

}  // namespace cookbook::attention_backward
