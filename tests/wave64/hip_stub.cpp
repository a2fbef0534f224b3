// The part of libamdhip64 that the launchers use. It is linked into their library, so that a real runtime
// in the same process never sees them, and it hands each launch to Python.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include <cstring>
#include <map>

using OnLaunch = void (*)(const char* kernel, const dim3* grid, const dim3* block, void** arguments, size_t lds,
                          hipStream_t stream);

namespace {

const char* device_arch;
OnLaunch on_launch;

struct {
  dim3 grid, block;
  size_t lds;
  hipStream_t stream;
} pending;

// Kernels register from static constructors, which may run before this file's.
std::map<const void*, const char*>& kernel_names() {
  static std::map<const void*, const char*> names;
  return names;
}

}  // namespace

extern "C" {

__attribute__((visibility("default"))) void stub_connect(const char* arch, OnLaunch callback) {
  device_arch = arch;
  on_launch = callback;
}

void** __hipRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __hipUnregisterFatBinary(void**) {}
void __hipRegisterFunction(void**, const void* handle, char*, const char* name) { kernel_names()[handle] = name; }

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds, hipStream_t stream) {
  pending = {grid, block, lds, stream};
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* lds, hipStream_t* stream) {
  *grid = pending.grid;
  *block = pending.block;
  *lds = pending.lds;
  *stream = pending.stream;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t lds,
                           hipStream_t stream) {
  on_launch(kernel_names().at(handle), &grid, &block, arguments, lds, stream);
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->gcnArchName, device_arch);
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = 0;
  return hipSuccess;
}

hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t) { return "an error from the stub runtime"; }

}  // extern "C"
