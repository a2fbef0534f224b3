// A producer that lets its dependents start at once, and writes their input much later.
#include <cstdint>

// On AMD's gfx11, clock64() wraps after 20 bits. The wall clock never does.
__device__ int64_t now() {
#ifdef __HIP_DEVICE_COMPILE__
  return wall_clock64();
#else
  return clock64();
#endif
}

__global__ void copy_late(const uint8_t* from, uint8_t* to, int count, int64_t cycles) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (const int64_t start = now(); now() - start < cycles;) {
  }
  for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}
