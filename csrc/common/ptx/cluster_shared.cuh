// Reading the shared memory of another block in the cluster. Hopper and later.
#pragma once

#include "common/ptx/cluster.cuh"
#include "common/ptx/remote.cuh"

namespace cookbook::ptx {

// cluster_sync() for writes to the block's own shared memory, which need no fence that reaches L2.
__device__ __forceinline__ void cluster_sync_shared() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive_relaxed();
  cluster_wait();
#else
  cluster_sync();
#endif
}

// The same place in the block of this rank, which must still be running.
template <class T>
__device__ __forceinline__ T* in_block(T* shared, int rank) {
  T* theirs;
  asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(shared), "r"(rank));
  return theirs;
}

}  // namespace cookbook::ptx
