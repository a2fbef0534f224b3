// Everything that differs between CUDA and HIP. Kernels and launchers use only these names.
#pragma once

#include <cfloat>
#include <cstdint>
#include <cstring>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#endif

#include "fp8.h"

#define KY_DEVICE __device__ __forceinline__

// Asks that a thread use at most so many registers, on the architecture where that was tuned.
#if __CUDA_ARCH__ == 900 && defined(__maxnreg__)  // Older toolkits lack it.
#define KY_LAUNCH_BOUNDS(threads, registers) __maxnreg__(registers)
#else
#define KY_LAUNCH_BOUNDS(threads, registers) __launch_bounds__(threads)
#endif

namespace kernelyard {

// One binary holds code for both wave sizes, so host code must not use kWaveSize.
#if defined(__GFX8__) || defined(__GFX9__)
constexpr int kWaveSize = 64;
#else
constexpr int kWaveSize = 32;
#endif

// For device code only, likewise.
#ifdef __gfx942__
constexpr float kLargestFp8 = 240;
#else
constexpr float kLargestFp8 = 448;
#endif

#ifdef __HIP__

using Stream = hipStream_t;

inline int take_last_error() { return hipGetLastError(); }
inline const char* error_string(int error) { return hipGetErrorString(static_cast<hipError_t>(error)); }
inline int current_device(int* device) { return hipGetDevice(device); }

inline int device_uses_fnuz(int device, bool* fnuz) {
  hipDeviceProp_t properties{};
  const int error = hipGetDeviceProperties(&properties, device);
  *fnuz = std::strncmp(properties.gcnArchName, "gfx942", 6) == 0;
  return error;
}

// DPP reads another lane's register within a row of 16 lanes, with no trip through LDS to wait for.
template <int kControl>
KY_DEVICE int dpp(int bits) {
  return __builtin_amdgcn_update_dpp(0, bits, kControl, 0xf, 0xf, true);
}

// `lanes` should be a constant, so that only one case is left. A wave of 64 trades its halves through LDS.
KY_DEVICE int shuffle_xor_bits(int bits, int lanes) {
#if defined(__GFX8__) || defined(__GFX9__)
  constexpr int kSwapNeighbours = 0xb1, kSwapPairs = 0x4e, kMirror4 = 0x1b, kMirror8 = 0x141;
  constexpr int kRotateRow = 0x120, kSwizzleXor16 = 0x401f;
  if (lanes == 1) return dpp<kSwapNeighbours>(bits);
  if (lanes == 2) return dpp<kSwapPairs>(bits);
  if (lanes == 4) return dpp<kMirror8>(dpp<kMirror4>(bits));
  if (lanes == 8) return dpp<kRotateRow + 8>(bits);
  if (lanes == 16) return __builtin_amdgcn_ds_swizzle(bits, kSwizzleXor16);
#else
  constexpr int kRowXor = 0x160;
  if (lanes == 1) return dpp<kRowXor + 1>(bits);
  if (lanes == 2) return dpp<kRowXor + 2>(bits);
  if (lanes == 4) return dpp<kRowXor + 4>(bits);
  if (lanes == 8) return dpp<kRowXor + 8>(bits);
  if (lanes == 16) return __builtin_amdgcn_permlanex16(bits, bits, 0x76543210, 0xfedcba98, false, false);
#endif
  return __shfl_xor(bits, lanes, kWaveSize);
}

// Whether a shuffle within 16 lanes has a result to wait for.
constexpr bool kShufflesWait = false;

KY_DEVICE float shuffle_xor(float value, int lanes) {
  return __int_as_float(shuffle_xor_bits(__float_as_int(value), lanes));
}

KY_DEVICE float from_next_lane(float value) { return __shfl_down(value, 1, kWaveSize); }
KY_DEVICE float half_to_float(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

KY_DEVICE float approximate_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
KY_DEVICE float approximate_rsqrt(float x) { return __builtin_amdgcn_rsqf(x); }

// Sums of two pairs of 16-bit values, rounded to nearest even.
KY_DEVICE uint32_t add_half_pairs(uint32_t a, uint32_t b) {
  using Pair = _Float16 __attribute__((ext_vector_type(2)));
  return __builtin_bit_cast(uint32_t, __builtin_bit_cast(Pair, a) + __builtin_bit_cast(Pair, b));
}

KY_DEVICE uint32_t add_bfloat16_pairs(uint32_t a, uint32_t b) {
  // A NaN sum has no bits in its low half, so rounding cannot carry it into an infinity.
  const auto add = [](uint32_t x, uint32_t y) {
    const uint32_t sum = __float_as_uint(__uint_as_float(x) + __uint_as_float(y));
    return sum + 0x7fff + (sum >> 16 & 1);
  };
  return add(a << 16, b << 16) >> 16 | (add(a & 0xffff0000, b & 0xffff0000) & 0xffff0000);
}

// AMD GPUs have no dependent launch, so `pdl` changes nothing.
template <typename... Parameters, typename... Arguments>
int launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, Stream stream, bool /* pdl */,
                  Arguments... arguments) {
  kernel<<<grid, block, 0, stream>>>(arguments...);
  return take_last_error();
}

// Loads into `to`, which must be zero, if the condition holds; call finish_load_if before using it.
// `spare` is any readable chunk: with a branch, the compiler would wait for each load before the next.
KY_DEVICE void load_if(bool condition, uint4& to, const uint16_t* wanted, const uint16_t* spare) {
  to = *reinterpret_cast<const uint4*>(condition ? wanted : spare);
}

// This is the part that waits, so it comes once all the loads have been issued.
KY_DEVICE void finish_load_if(bool condition, uint4& to) {
  const uint32_t mask = condition ? ~0u : 0;
  to = {to.x & mask, to.y & mask, to.z & mask, to.w & mask};
}

// One value for all threads, which the kernel never writes. A scalar load is counted apart from vector loads,
// so that waiting for those does not wait for it.
KY_DEVICE float load_uniform(const float* from) {
  return *(const __attribute__((address_space(4))) float*)from;
}

// Reads these kernel parameters here. The compiler would read each at its first use, and wait for it there.
template <typename... Values>
KY_DEVICE void read_now(Values... values) {
  ([](auto value) { asm volatile("" : : "s"(value)); }(values), ...);
}

// Keeps the compiler from moving earlier loads down to their uses, which would wait for memory twice.
KY_DEVICE void finish_issuing_loads(unsigned = 1) {
  asm volatile("" ::: "memory");
  __builtin_amdgcn_sched_barrier(0);
}

// A hint for NVIDIA's scheduler, explained below.
KY_DEVICE float not_before(float value, float) { return value; }

#else

using Stream = cudaStream_t;

inline int take_last_error() { return cudaGetLastError(); }
inline const char* error_string(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }
inline int current_device(int* device) { return cudaGetDevice(device); }

inline int device_uses_fnuz(int, bool* fnuz) {
  *fnuz = false;
  return 0;
}

constexpr bool kShufflesWait = true;

KY_DEVICE float shuffle_xor(float value, int lanes) { return __shfl_xor_sync(0xffffffff, value, lanes); }
KY_DEVICE float from_next_lane(float value) { return __shfl_down_sync(0xffffffff, value, 1); }
KY_DEVICE float half_to_float(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

KY_DEVICE float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

KY_DEVICE float approximate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <typename Pair>
KY_DEVICE uint32_t add_pairs(uint32_t a, uint32_t b) {
  const Pair sum = __hadd2(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b));
  return reinterpret_cast<const uint32_t&>(sum);
}

KY_DEVICE uint32_t add_half_pairs(uint32_t a, uint32_t b) { return add_pairs<__half2>(a, b); }
KY_DEVICE uint32_t add_bfloat16_pairs(uint32_t a, uint32_t b) { return add_pairs<__nv_bfloat162>(a, b); }

// With `pdl`, from sm_90 on, the kernel may start early, and must call wait_for_earlier_kernels.
template <typename... Parameters, typename... Arguments>
int launch_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, Stream stream, bool pdl,
                  Arguments... arguments) {
  int device = 0, major = 0;
  if (pdl && cudaGetDevice(&device) == cudaSuccess) {
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  }
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid, block, 0, stream, &early, major >= 9};
  cudaLaunchKernelEx(&config, kernel, arguments...);
  return take_last_error();
}

KY_DEVICE void load_if(bool condition, uint4& to, const uint16_t* wanted, const uint16_t*) {
  if (condition) to = *reinterpret_cast<const uint4*>(wanted);
}

KY_DEVICE void finish_load_if(bool, uint4&) {}
KY_DEVICE float load_uniform(const float* from) { return *from; }

template <typename... Values>
KY_DEVICE void read_now(Values...) {}

// ptxas moves arithmetic across every fence, but not across an exit, even one that is never taken.
// A kernel's second call needs another `nonzero` than its first, or ptxas knows the answer.
KY_DEVICE void finish_issuing_loads(unsigned nonzero = gridDim.x) {
  asm volatile("{ .reg .pred never; setp.eq.u32 never, %0, 0; @never exit; }" : : "r"(nonzero) : "memory");
}

// Gives `value`, which nothing can then use until `positive` has been computed.
KY_DEVICE float not_before(float value, float positive) {
  return __uint_as_float(__float_as_uint(value) ^ (__float_as_uint(positive) & 0x80000000));
}

#endif

// The two halves of programmatic dependent launch. After an ordinary launch there is nothing to wait for.
KY_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

KY_DEVICE void let_later_kernels_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// The greater of |a| and |b|, or NaN if either is.
KY_DEVICE float larger_magnitude(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(fabsf(a)), "f"(fabsf(b)));
  return a;
#else
  return __uint_as_float(max(__float_as_uint(a) & 0x7fffffff, __float_as_uint(b) & 0x7fffffff));
#endif
}

// An infinity becomes the nearest finite value. NaN stays.
KY_DEVICE float without_infinity(float x) {
#if __CUDA_ARCH__ >= 860
  asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(FLT_MAX));
  return x;
#else
  return fabsf(x) > FLT_MAX ? copysignf(FLT_MAX, x) : x;
#endif
}

// Four values as the device's fp8, the first in the low byte: nearest even, saturated, NaN kept.
KY_DEVICE uint32_t pack_fp8(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890
  uint32_t packed;
  asm("{ .reg .b16 low, high;\n"
      "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
      "mov.b32 %0, {low, high}; }"
      : "=r"(packed)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return packed;
#elif defined(__gfx942__) || defined(__gfx950__) || defined(__gfx1200__) || defined(__gfx1201__)
  // The instruction does not saturate, and min, max and med3 would each lose a NaN.
  const auto clamp = [](float x) { return fabsf(x) > kLargestFp8 ? copysignf(kLargestFp8, x) : x; };
  const int low = __builtin_amdgcn_cvt_pk_fp8_f32(clamp(a), clamp(b), 0, false);
  return __builtin_amdgcn_cvt_pk_fp8_f32(clamp(c), clamp(d), low, true);
#else
  return to_e4m3fn(a) | to_e4m3fn(b) << 8 | to_e4m3fn(c) << 16 | to_e4m3fn(d) << 24;
#endif
}

}  // namespace kernelyard
