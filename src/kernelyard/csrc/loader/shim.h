// Describes and launches a user's kernels for kernelyard.kernels. It is included after their source.
#pragma once

// Few and small headers: <string> alone would add half to the time that a small file takes to build.
#include <stdint.h>

#include <typeinfo>

#define KY_EXPORT extern "C" __attribute__((visibility("default")))

#ifdef __HIP__
#define KY_RUNTIME(name) hip##name
#else
#define KY_RUNTIME(name) cuda##name
#endif

// Some built-in types have no type_info, but a template of them always has.
template <typename T>
struct KyType {};

namespace kernelyard_shim {

struct Parameter {
  const char* type;  // Mangled.
  int bytes;
  int unit;  // What a pointer must be aligned to, or else the size.
};

template <typename T>
struct Unit {
  static constexpr int value = sizeof(T);
};
template <typename T>
constexpr auto alignment(int) -> decltype(sizeof(T[1])) {
  return alignof(T);
}
template <typename T>
constexpr int alignment(...) {  // For void, a function, or a type that is only declared.
  return 1;
}
template <typename T>
struct Unit<T*> {
  static constexpr int value = alignment<T>(0);
};

template <typename T>
Parameter describe() {
  if constexpr (__is_enum(T)) {
    return describe<__underlying_type(T)>();
  } else {
    return {typeid(KyType<T>).name(), sizeof(T), Unit<T>::value};
  }
}

struct Kernel {
  template <typename... Parameters>
  Kernel(void (*function)(Parameters...))
      : function(reinterpret_cast<const void*>(function)), count(sizeof...(Parameters)) {
    static const Parameter described[] = {describe<Parameters>()..., {}};
    parameters = described;
  }

  const void* function;
  int count;
  const Parameter* parameters;
};

// As kernels.py packs it. The arguments follow, each at a multiple of 8 bytes.
struct Launch {
  uint32_t grid[3], block[3];
  uint64_t shared_bytes;
  KY_RUNTIME(Stream_t) stream;
};

constexpr int kMaxParameters = 512;

const Kernel& kernel_at(int index);

}  // namespace kernelyard_shim

// "MANGLED_TYPE:UNIT " for each parameter. The text lasts until the next call.
KY_EXPORT const char* kernelyard_parameter_types(int index) {
  static char* text;
  const kernelyard_shim::Kernel& kernel = kernelyard_shim::kernel_at(index);
  size_t length = 1;
  for (int i = 0; i < kernel.count; ++i) length += __builtin_strlen(kernel.parameters[i].type) + 16;
  delete[] text;
  char* end = text = new char[length]();
  for (int i = 0; i < kernel.count; ++i) {
    end += __builtin_sprintf(end, "%s:%d ", kernel.parameters[i].type, kernel.parameters[i].unit);
  }
  return text;
}

// Returns null, or why the launch failed.
KY_EXPORT const char* kernelyard_launch(int index, kernelyard_shim::Launch* launch) {
  const kernelyard_shim::Kernel& kernel = kernelyard_shim::kernel_at(index);
  if (kernel.count > kernelyard_shim::kMaxParameters) return "too many parameters";
  void* arguments[kernelyard_shim::kMaxParameters];
  uint64_t* slot = reinterpret_cast<uint64_t*>(launch + 1);
  for (int i = 0; i < kernel.count; ++i) {
    arguments[i] = slot;
    slot += (kernel.parameters[i].bytes + 7) / 8;
  }
#ifndef __HIP__
  if (launch->shared_bytes > 48 * 1024) {  // CUDA grants more only on request, or the launch fails.
    cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, launch->shared_bytes);
  }
#endif
  const dim3 grid(launch->grid[0], launch->grid[1], launch->grid[2]);
  const dim3 block(launch->block[0], launch->block[1], launch->block[2]);
  const auto failed =
      KY_RUNTIME(LaunchKernel)(kernel.function, grid, block, arguments, launch->shared_bytes, launch->stream);
  return failed ? KY_RUNTIME(GetErrorString)(KY_RUNTIME(GetLastError)()) : nullptr;
}
