// NVIDIA's fp8 types, in NVIDIA's formats on every GPU. HIP's own cannot stand in for them: on gfx942, whose
// hardware has other formats, only the host may use those.
#pragma once

#include <hip/hip_fp8.h>

#include "cuda_bf16.h"

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

#define KY_BOTH __host__ __device__ inline

KY_BOTH __nv_fp8_storage_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t saturation,
                                                 __nv_fp8_interpretation_t format) {
  const bool e4m3 = format == __NV_E4M3;
  const float largest = e4m3 ? 448 : 57344;
  if (saturation == __NV_SATFINITE && __builtin_fabsf(x) > largest) x = __builtin_copysignf(largest, x);
#if HIP_FP8_CVT_FAST_PATH && HIP_FP8_TYPE_OCP
  return __hip_cvt_float_to_fp8(x, __HIP_NOSAT, e4m3 ? __HIP_E4M3 : __HIP_E5M2);
#else
  if (x != x) return 0x7f;
  const int digits = e4m3 ? 3 : 2, least_exponent = e4m3 ? -6 : -14, past_largest = e4m3 ? 0x7f : 0x7c;
  const float size = __builtin_fminf(__builtin_fabsf(x), 2 * largest);
  const int exponent = (__builtin_bit_cast(int, size) >> 23) - 127;
  const int binade = exponent < least_exponent ? least_exponent : exponent;
  // Rounding up past the last digit carries into the exponent.
  const int steps = __builtin_rintf(__builtin_ldexpf(size, digits - binade));
  const int code = ((binade - least_exponent) << digits) + steps;
  return (code < past_largest ? code : past_largest) | (__builtin_signbit(x) ? 0x80 : 0);
#endif
}

KY_BOTH float kernelyard_fp8_to_float(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  if (format == __NV_E5M2) return __builtin_bit_cast(_Float16, static_cast<unsigned short>(x << 8));
#if HIP_FP8_CVT_FAST_PATH && HIP_FP8_TYPE_OCP
  return __builtin_bit_cast(__hip_fp8_e4m3, x);
#else
  if ((x & 0x7f) == 0x7f) return __builtin_nanf("");
  // The same digits in a half, whose exponent's bias is larger by 8.
  return 256.0f * __builtin_bit_cast(_Float16, static_cast<unsigned short>((x & 0x80) << 8 | (x & 0x7f) << 7));
#endif
}

KY_BOTH __nv_fp8x2_storage_t __nv_cvt_float2_to_fp8x2(float2 x, __nv_saturation_t saturation,
                                                      __nv_fp8_interpretation_t format) {
  return __nv_cvt_float_to_fp8(x.x, saturation, format) | __nv_cvt_float_to_fp8(x.y, saturation, format) << 8;
}
KY_BOTH __nv_fp8_storage_t __nv_cvt_halfraw_to_fp8(__half_raw x, __nv_saturation_t saturation,
                                                   __nv_fp8_interpretation_t format) {
  return __nv_cvt_float_to_fp8(__half2float(x), saturation, format);
}
KY_BOTH __nv_fp8_storage_t __nv_cvt_bfloat16raw_to_fp8(__hip_bfloat16_raw x, __nv_saturation_t saturation,
                                                       __nv_fp8_interpretation_t format) {
  return __nv_cvt_float_to_fp8(__bfloat162float(x), saturation, format);
}
KY_BOTH __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  return __float2half(kernelyard_fp8_to_float(x, format));
}
KY_BOTH __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t format) {
  return __floats2half2_rn(kernelyard_fp8_to_float(x, format), kernelyard_fp8_to_float(x >> 8, format));
}

// Structs, and not aliases of a template: kernels.py knows a pointer's dtype by the name.
#define KY_FP8_TYPES(suffix, format)                                                                        \
  struct __nv_fp8_##suffix {                                                                                \
    __nv_fp8_storage_t __x;                                                                                 \
    __nv_fp8_##suffix() = default;                                                                          \
    template <typename T, typename = decltype(static_cast<float>(std::declval<T>()))>                       \
    KY_BOTH explicit __nv_fp8_##suffix(T x)                                                                 \
        : __x(__nv_cvt_float_to_fp8(static_cast<float>(x), __NV_SATFINITE, format)) {}                      \
    KY_BOTH explicit __nv_fp8_##suffix(__half x) : __nv_fp8_##suffix(__half2float(x)) {}                    \
    template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>                             \
    KY_BOTH explicit operator T() const { return kernelyard_fp8_to_float(__x, format); }                    \
    KY_BOTH explicit operator __half() const { return __float2half(float(*this)); }                         \
    KY_BOTH explicit operator __hip_bfloat16() const { return __float2bfloat16(float(*this)); }             \
  };                                                                                                        \
  struct __nv_fp8x2_##suffix {                                                                              \
    __nv_fp8x2_storage_t __x;                                                                               \
    __nv_fp8x2_##suffix() = default;                                                                        \
    KY_BOTH explicit __nv_fp8x2_##suffix(float2 x) : __x(__nv_cvt_float2_to_fp8x2(x, __NV_SATFINITE, format)) {} \
    KY_BOTH explicit __nv_fp8x2_##suffix(__half2 x) : __nv_fp8x2_##suffix(__half22float2(x)) {}             \
    KY_BOTH explicit __nv_fp8x2_##suffix(__hip_bfloat162 x) : __nv_fp8x2_##suffix(__bfloat1622float2(x)) {} \
    KY_BOTH explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, format); }           \
    KY_BOTH explicit operator float2() const {                                                              \
      return {kernelyard_fp8_to_float(__x, format), kernelyard_fp8_to_float(__x >> 8, format)};             \
    }                                                                                                       \
  };                                                                                                        \
  struct __nv_fp8x4_##suffix {                                                                              \
    __nv_fp8x4_storage_t __x;                                                                               \
    __nv_fp8x4_##suffix() = default;                                                                        \
    KY_BOTH explicit __nv_fp8x4_##suffix(float4 x)                                                          \
        : __x(__nv_fp8x2_##suffix(float2(x.x, x.y)).__x | unsigned{__nv_fp8x2_##suffix(float2(x.z, x.w)).__x} << 16) {} \
    KY_BOTH explicit operator float4() const {                                                              \
      return {kernelyard_fp8_to_float(__x, format), kernelyard_fp8_to_float(__x >> 8, format),              \
              kernelyard_fp8_to_float(__x >> 16, format), kernelyard_fp8_to_float(__x >> 24, format)};      \
    }                                                                                                       \
  };
KY_FP8_TYPES(e4m3, __NV_E4M3)
KY_FP8_TYPES(e5m2, __NV_E5M2)
#undef KY_FP8_TYPES
#undef KY_BOTH
