// Leaves the caller's CUDA context current. `cudaSetDevice` alone would swap a green context for
// the device's primary one, and setting the old device again would create a context there.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

namespace cookbook {

// Looked up at run time, so that a library also loads where there is no driver.
template <class Function>
Function* driver_function(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  return reinterpret_cast<Function*>(driver ? dlsym(driver, name) : nullptr);
}

// Unlike a context's address, this is never used again for another.
inline unsigned long long current_context_id() {
  static const auto get_id = driver_function<decltype(cuCtxGetId)>("cuCtxGetId");
  unsigned long long id = 0;
  if (get_id) get_id(nullptr, &id);
  return id;
}

// If the thread's context is not on `device`, it is made current again when this goes out of scope.
class KeptContext {
 public:
  explicit KeptContext(int device) {
    static const auto get_device = driver_function<CUresult(CUdevice*)>("cuCtxGetDevice");
    static const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    CUdevice current;
    is_on_device = get_device && get_device(&current) == CUDA_SUCCESS && current == device;
    if (!is_on_device && get) get(&previous_);
  }

  ~KeptContext() {
    static const auto set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    if (!is_on_device && set) set(previous_);
  }

  bool is_on_device;

 private:
  CUcontext previous_ = nullptr;
};

}  // namespace cookbook
