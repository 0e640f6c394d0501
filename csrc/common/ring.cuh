// A ring of shared-memory slots between one producer and its readers. Each slot has two mbarriers:
// readers wait on `full` until its contents have landed, and the producer waits on `empty` until
// every reader has released it. The kernel keeps the slots' contents wherever suits it.
#pragma once

#include "common/ptx/barrier.cuh"
#include "common/ptx/cluster.cuh"

namespace cookbook {

// A place in a ring, and the parity of the lap: a barrier completes one phase in each lap.
template <int kSlots>
class Cursor {
 public:
  __device__ explicit Cursor(int slot = 0) : slot_(slot) {}

  __device__ int slot() const { return slot_; }
  __device__ uint32_t parity() const { return parity_; }

  __device__ void advance(int slots = 1) {
    slot_ += slots;
    if (slot_ >= kSlots) slot_ -= kSlots, parity_ ^= 1;
  }

 private:
  int slot_;
  uint32_t parity_ = 0;
};

// The same in one register, for a kernel that has none to spare.
template <int kSlots>
class PackedCursor {
  static_assert((kSlots & (kSlots - 1)) == 0, "only a power of two wraps for free");

 public:
  __device__ int slot() const { return count_ % kSlots; }
  __device__ uint32_t parity() const { return count_ / kSlots % 2; }
  __device__ void advance() { ++count_; }

 private:
  uint32_t count_ = 0;
};

// Each role walks the ring with a Ring of its own.
template <int kSlots, class Place = Cursor<kSlots>>
class Ring {
 public:
  // What the ring needs of shared memory.
  struct Barriers {
    uint64_t full_and_empty[kSlots][2];
  };

  __device__ explicit Ring(uint32_t barriers) : barriers_(barriers) {}

  // Before any use: one of these two, then ptx::fence_barrier_init() and a barrier for the block.
  // `readers` is how many releases empty a slot.
  __device__ void init(int readers) const {
    for (int slot = 0; slot < kSlots; ++slot) init_slot(slot, readers);
  }
  __device__ void init_as_warp(int readers) const {
    static_assert(kSlots <= 32);
    if (lane() < kSlots) init_slot(lane(), readers);
  }

  __device__ int slot() const { return place_.slot(); }
  __device__ int previous_slot() const { return slot() == 0 ? kSlots - 1 : slot() - 1; }
  __device__ void advance() { place_.advance(); }

  // The producer arrives here once for each slot, and its copies count their bytes here.
  __device__ uint32_t full(int slot) const { return barriers_ + slot * 2 * kBarrierBytes; }
  __device__ uint32_t empty(int slot) const { return full(slot) + kBarrierBytes; }

  // In the first lap every slot is empty already.
  __device__ void wait_until_empty() const {
    ptx::barrier_wait(empty(slot()), place_.parity() ^ 1);
  }
  __device__ void wait_until_full() const { ptx::barrier_wait(full(slot()), place_.parity()); }

  // These wait for the current slot, return it and move on.
  __device__ int next_empty() { return wait_until_empty(), take(); }
  __device__ int next_full() { return wait_until_full(), take(); }

  // One release for a whole warp, whose lanes have all finished with the slot. A multicast fills
  // the slot in every block of a cluster, so all their producers must hear of it.
  template <int kClusterBlocks = 1>
  __device__ void release(int slot) const {
    if constexpr (kClusterBlocks > 1) {
      if (lane() < kClusterBlocks) ptx::barrier_arrive_in_block(empty(slot), lane());
    } else {
      if (lane() == 0) ptx::barrier_arrive(empty(slot));
    }
  }

 private:
  static constexpr int kBarrierBytes = sizeof(uint64_t);

  __device__ static int lane() { return threadIdx.x % 32; }

  __device__ void init_slot(int slot, int readers) const {
    ptx::barrier_init(full(slot), 1);
    ptx::barrier_init(empty(slot), readers);
  }

  __device__ int take() {
    const int taken = slot();
    advance();
    return taken;
  }

  uint32_t barriers_;
  Place place_;
};

}  // namespace cookbook
