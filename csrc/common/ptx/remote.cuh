// Sending a word to the shared memory of another block in the cluster. Hopper and later.
#pragma once

#include <cstdint>

namespace cookbook::ptx {

__device__ __forceinline__ int cluster_blocks() {
  int count;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(count));
  return count;
}

__device__ __forceinline__ int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ __forceinline__ unsigned cluster_index() {
  unsigned index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

// The two halves of a cluster's barrier, so that work can go between them. It orders no memory.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// Writes to `address` in the block of this rank, and counts four bytes on its `barrier`.
__device__ __forceinline__ void send_word(uint32_t address, uint32_t word, uint32_t barrier,
                                          int rank) {
  asm volatile(
      "{\n"
      ".reg .b32 to, counter;\n"
      "mapa.shared::cluster.u32 to, %0, %3;\n"
      "mapa.shared::cluster.u32 counter, %2, %3;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [counter];\n"
      "}" ::"r"(address),
      "r"(word), "r"(barrier), "r"(rank)
      : "memory");
}

}  // namespace cookbook::ptx
