// Comes before every CUDA source that is compiled as HIP. This folder has what PyTorch's hipify misses.
// Its functions are templates, so that they give way to any that a later HIP, or the source itself, defines.
#pragma once

// nvcc gives every file these, so files use them unasked.
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <hip/hip_runtime.h>

#include "kernelyard_warp.h"

#ifndef __grid_constant__
#define __grid_constant__
#endif

template <int = 0>
[[noreturn]] __device__ inline void __trap() {
  __builtin_trap();
}

// HIP takes only a void pointer for the kernel.
template <typename... Parameters>
inline hipError_t hipFuncSetAttribute(void (*kernel)(Parameters...), hipFuncAttribute attribute, int value) {
  return hipFuncSetAttribute(reinterpret_cast<const void*>(kernel), attribute, value);
}
template <typename... Parameters>
inline hipError_t hipFuncGetAttributes(hipFuncAttributes* attributes, void (*kernel)(Parameters...)) {
  return hipFuncGetAttributes(attributes, reinterpret_cast<const void*>(kernel));
}

// Of a signed and an unsigned integer, CUDA compares both as unsigned, where HIP would return a double.
#define KY_MIXED(Result, A, B)                                                            \
  template <int = 0> __device__ inline Result min(A a, B b) { return a < b ? a : b; } \
  template <int = 0> __device__ inline Result max(A a, B b) { return a < b ? b : a; }
#define KY_EITHER_ORDER(T) KY_MIXED(unsigned T, T, unsigned T) KY_MIXED(unsigned T, unsigned T, T)
KY_EITHER_ORDER(int) KY_EITHER_ORDER(long) KY_EITHER_ORDER(long long)
#undef KY_EITHER_ORDER
#undef KY_MIXED

// Hints about NVIDIA's caches, which change no result.
#define KY_LOAD(name)                          \
  template <typename T>                        \
  __device__ inline T name(const T* address) { \
    return *address;                           \
  }
#define KY_STORE(name)                                      \
  template <typename T, typename Value>                     \
  __device__ inline void name(T* address, Value value) {    \
    *address = value;                                       \
  }
KY_LOAD(__ldg) KY_LOAD(__ldca) KY_LOAD(__ldcs) KY_LOAD(__ldlu)
KY_STORE(__stwb) KY_STORE(__stcg) KY_STORE(__stcs)
#undef KY_LOAD
#undef KY_STORE

// Kernels use this one to read what another block wrote, so it must pass the compute unit's own cache.
template <typename T>
__device__ inline T __ldcg(const T* address) {
  using Word = std::conditional_t<alignof(T) % 4 == 0, unsigned, unsigned char>;
  Word words[sizeof(T) / sizeof(Word)];
  for (unsigned i = 0; i < sizeof(T) / sizeof(Word); ++i) {
    words[i] = __hip_atomic_load(reinterpret_cast<const Word*>(address) + i, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  T value;
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}
