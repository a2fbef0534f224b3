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
