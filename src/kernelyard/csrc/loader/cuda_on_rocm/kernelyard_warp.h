// What builder/hipify.py puts in place of `warpSize` and of the functions that work across a warp.
//
// CUDA code takes a warp to be 32 threads, so a wave of 64 acts as two warps. Only code that was ported to waves
// of 64 gets them whole. KERNELYARD_WARP_SIZE says which the source is, where that is known.
#pragma once

#include <hip/hip_runtime.h>

#include <type_traits>

namespace kernelyard_warp {

#ifdef KERNELYARD_WARP_SIZE
constexpr int kStated = KERNELYARD_WARP_SIZE;
static_assert(kStated == 32 || kStated == 64, "KERNELYARD_WARP_SIZE must be 32 or 64");
#else
constexpr int kStated = 0;
#endif

#if !defined(__HIP_DEVICE_COMPILE__)
constexpr int kWave = kStated == 64 ? 64 : 32;
#elif defined(__GFX8__) || defined(__GFX9__)
constexpr int kWave = 64;
#else
constexpr int kWave = 32;
#endif

constexpr int kSize = kStated == 64 ? kWave : 32;
using Mask = std::conditional_t<kSize == 64, unsigned long long, unsigned>;
using HipMask = unsigned long long;

// The warp's size, for a call whose mask has this type. A call with no mask is HIP's own, as one with 64 bits is.
template <typename M>
__device__ constexpr int size_for() {
  static_assert(kWave == 32 || kStated != 0 || sizeof(M) == 4,
                "this GPU's waves are 64 wide, and the file does not say whether this call means 32 threads or 64: "
                "use warpSize, or pass the flag -DKERNELYARD_WARP_SIZE=32 or =64");
#ifdef __HIP_DEVICE_COMPILE__
  static_assert(kSize == 32 || sizeof(M) == 8,
                "a mask of 32 bits cannot cover the waves of 64 that this file is written for: "
                "widen it, or pass the flag -DKERNELYARD_WARP_SIZE=32");
#endif
  return kSize;
}

// This warp's part of a mask over the wave.
__device__ inline Mask own(HipMask bits) { return kSize == 64 ? bits : bits >> (__lane_id() & 32); }

// HIP shuffles only some types. `move` does one word.
template <typename T, typename Move>
__device__ inline T by_words(T value, Move move) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (int& word : words) word = move(word);
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

template <typename M, typename T, typename Combine>
__device__ inline T reduce(M mask, T value, Combine combine) {
  constexpr int size = size_for<M>();
  Mask rest = mask;
  T total = __shfl(value, __builtin_ctzll(rest), size);
  while (rest &= rest - 1) total = combine(total, __shfl(value, __builtin_ctzll(rest), size));
  return total;
}

}  // namespace kernelyard_warp

constexpr int kernelyard_warp_size = kernelyard_warp::kSize;

// `unmasked_width` is for a call with neither a mask nor a width.
#define KY_SHUFFLE(name, unmasked_width)                                                             \
  template <typename T>                                                                              \
  __device__ inline T kernelyard_##name(T value, int lane, int width) {                              \
    return kernelyard_warp::by_words(value, [=](int word) { return __##name(word, lane, width); });  \
  }                                                                                                  \
  template <typename T, typename M = kernelyard_warp::HipMask>                                       \
  __device__ inline T kernelyard_##name(T value, int lane) {                                         \
    return kernelyard_##name(value, lane, unmasked_width);                                           \
  }                                                                                                  \
  template <typename M, typename T>                                                                  \
  __device__ inline T kernelyard_##name##_sync(M, T value, int lane, int width) {                    \
    return kernelyard_##name(value, lane, width);                                                    \
  }                                                                                                  \
  template <typename M, typename T>                                                                  \
  __device__ inline T kernelyard_##name##_sync(M, T value, int lane) {                               \
    if constexpr (sizeof(M) == 8) return kernelyard_##name<T, M>(value, lane);                       \
    else return kernelyard_##name(value, lane, kernelyard_warp::size_for<M>());                      \
  }
KY_SHUFFLE(shfl, kernelyard_warp::size_for<M>())
KY_SHUFFLE(shfl_up, kernelyard_warp::size_for<M>())
KY_SHUFFLE(shfl_down, kernelyard_warp::size_for<M>())
// A distance under 32 stays in its half of the wave, so the whole wave is right for either meaning.
KY_SHUFFLE(shfl_xor, kernelyard_warp::kWave)
#undef KY_SHUFFLE

template <typename M>
__device__ inline kernelyard_warp::Mask kernelyard_ballot_sync(M mask, int predicate) {
  kernelyard_warp::size_for<M>();
  return mask & kernelyard_warp::own(__ballot(predicate));
}
template <typename M>
__device__ inline int kernelyard_any_sync(M mask, int predicate) {
  return kernelyard_ballot_sync(mask, predicate) != 0;
}
template <typename M>
__device__ inline int kernelyard_all_sync(M mask, int predicate) {
  return kernelyard_ballot_sync(mask, !predicate) == 0;
}
template <typename M, typename T>
__device__ inline kernelyard_warp::Mask kernelyard_match_any_sync(M mask, T value) {
  kernelyard_warp::size_for<M>();
  return mask & kernelyard_warp::own(__match_any(value));
}
template <typename M, typename T>
__device__ inline kernelyard_warp::Mask kernelyard_match_all_sync(M mask, T value, int* all) {
  const kernelyard_warp::Mask voters = kernelyard_ballot_sync(mask, 1);
  *all = kernelyard_match_any_sync(mask, value) == voters;
  return *all ? voters : 0;
}

// Not `auto`, with which clang's notes on a refused call stop short of the user's line.
#define KY_UNMASKED(Result, name)                                      \
  template <typename... Arguments>                                     \
  __device__ inline Result kernelyard_##name(Arguments... arguments) { \
    return kernelyard_##name##_sync(~0ull, arguments...);              \
  }
KY_UNMASKED(int, any) KY_UNMASKED(int, all) KY_UNMASKED(kernelyard_warp::Mask, ballot)
KY_UNMASKED(kernelyard_warp::Mask, match_any) KY_UNMASKED(kernelyard_warp::Mask, match_all)
#undef KY_UNMASKED

#define KY_REDUCE(name, combined)                                                      \
  template <typename M, typename T>                                                    \
  __device__ inline T kernelyard_reduce_##name##_sync(M mask, T value) {               \
    return kernelyard_warp::reduce(mask, value, [](T a, T b) { return combined; });    \
  }
KY_REDUCE(add, a + b) KY_REDUCE(min, a < b ? a : b) KY_REDUCE(max, a > b ? a : b)
KY_REDUCE(and, a & b) KY_REDUCE(or, a | b) KY_REDUCE(xor, a ^ b)
#undef KY_REDUCE

__device__ inline kernelyard_warp::Mask kernelyard_activemask() { return kernelyard_warp::own(__ballot(1)); }
__device__ inline unsigned kernelyard_lane_id() { return __lane_id() % kernelyard_warp_size; }
__device__ inline auto kernelyard_lanemask_eq() { return kernelyard_warp::Mask{1} << kernelyard_lane_id(); }
__device__ inline auto kernelyard_lanemask_lt() { return kernelyard_lanemask_eq() - 1; }
__device__ inline auto kernelyard_lanemask_gt() { return ~(kernelyard_lanemask_lt() | kernelyard_lanemask_eq()); }

// A wave runs in lockstep, so only the compiler needs holding back.
__device__ inline void kernelyard_syncwarp(kernelyard_warp::HipMask = 0) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
