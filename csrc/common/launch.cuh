// The host side of every kernel: the entry point, errors and launches.
#pragma once

#include <cuda_runtime.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

#include "common/call.h"
#include "common/context.h"

namespace cookbook {

inline void require(bool condition, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  throw std::runtime_error(cudaGetErrorString(status));
}

template <class A, class B>
__host__ __device__ constexpr auto ceil_div(A total, B part) {
  return (total + part - 1) / part;
}

inline cudaStream_t stream_of(const Call& call) {
  return static_cast<cudaStream_t>(call.cuda_stream);
}

inline int sm_count(const Call& call) {
  int count;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, call.device));
  return count;
}

struct Launch {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  unsigned cluster = 1;  // blocks along x; Hopper only
  // Lets the kernel start while the one before it drains; Hopper only. The kernel must call
  // ptx::wait_for_previous_kernel() before it touches global memory.
  bool overlap_previous = false;
};

// Launches on the caller's stream. An empty grid launches nothing.
template <auto kKernel, class... Arguments>
void launch(const Call& call, const Launch& shape, const Arguments&... arguments) {
  if (shape.grid.x == 0 || shape.grid.y == 0 || shape.grid.z == 0) return;

  // More than 48 KB of shared memory needs an opt-in, which is slow enough to remember.
  if (shape.shared_bytes > 0) {
    static std::mutex mutex;
    static std::map<unsigned long long, int> granted_by_context;
    const std::lock_guard guard(mutex);
    if (int& granted = granted_by_context[current_context_id()]; shape.shared_bytes > granted) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 shape.shared_bytes));
      granted = shape.shared_bytes;
    }
  }

  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config{shape.grid,      shape.block, static_cast<size_t>(shape.shared_bytes),
                            stream_of(call), attributes,  0};
  if (shape.cluster > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {shape.cluster, 1, 1};
  }
  if (shape.overlap_previous) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  check(cudaLaunchKernelEx(&config, kKernel, arguments...));
}

// Runs `body` on the tensors' device, and turns an exception into a message.
inline const char* guarded(void (*body)(const Call&), const Call& call) {
  static thread_local std::string message;
  const KeptContext kept(call.device);
  try {
    if (!kept.is_on_device) check(cudaSetDevice(call.device));
    body(call);
    check(cudaGetLastError());
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace cookbook

// Exports `void function(const cookbook::Call&)` as the library's entry point.
#define COOKBOOK_ENTRY(function)                                                \
  extern "C" __attribute__((visibility("default"))) const char* cookbook_entry( \
      const cookbook::Call* call) {                                             \
    return cookbook::guarded(function, *call);                                  \
  }
