// Reductions over a tile, which HIP 7.2 lacks.
#pragma once

#include "../cooperative_groups.h"
#include "../kernelyard_warp.h"

#if __has_include(<hip/cooperative_groups/hip_reduce.h>)
#include <hip/cooperative_groups/hip_reduce.h>
#else
namespace cooperative_groups {

#define KY_OPERATOR(name, combined)                                  \
  template <typename T>                                              \
  struct name {                                                      \
    __device__ T operator()(T a, T b) const { return combined; }     \
  };
KY_OPERATOR(plus, a + b) KY_OPERATOR(less, b < a ? b : a) KY_OPERATOR(greater, a < b ? b : a)
KY_OPERATOR(bit_and, a & b) KY_OPERATOR(bit_or, a | b) KY_OPERATOR(bit_xor, a ^ b)
#undef KY_OPERATOR

template <unsigned kThreads, typename Parent, typename T, typename Combine>
__device__ inline T reduce(const thread_block_tile<kThreads, Parent>&, T value, Combine combine) {
  for (int distance = kThreads / 2; distance > 0; distance /= 2) {
    value = combine(value, kernelyard_shfl_xor(value, distance, kThreads));
  }
  return value;
}

}  // namespace cooperative_groups
#endif
