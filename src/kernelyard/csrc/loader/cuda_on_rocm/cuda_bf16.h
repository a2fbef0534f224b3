#pragma once

#include <hip/hip_bf16.h>

#include "cuda_fp16.h"

using __nv_bfloat16 = __hip_bfloat16;
using __nv_bfloat162 = __hip_bfloat162;
using __nv_bfloat16_raw = __hip_bfloat16_raw;
using __nv_bfloat162_raw = __hip_bfloat162_raw;
using nv_bfloat16 = __hip_bfloat16;
using nv_bfloat162 = __hip_bfloat162;

#define KY_CONVERSION template <int = 0> __host__ __device__ inline

KY_CONVERSION __hip_bfloat16 __float2bfloat16_rn(float x) { return __float2bfloat16(x); }
KY_CONVERSION __hip_bfloat162 __floats2bfloat162_rn(float low, float high) {
  return __hip_bfloat162(__float2bfloat16(low), __float2bfloat16(high));
}
KY_CONVERSION __hip_bfloat162 __float2bfloat162_rn(float x) { return __floats2bfloat162_rn(x, x); }

// Cuts off the low half, and if that lost anything, goes one step further from zero on request.
KY_CONVERSION __hip_bfloat16 kernelyard_cut_to_bfloat16(float x, bool away) {
  if (x != x) return __float2bfloat16(x);
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return __ushort_as_bfloat16((bits >> 16) + (away && (bits & 0xffff)));
}
KY_CONVERSION __hip_bfloat16 __float2bfloat16_rz(float x) { return kernelyard_cut_to_bfloat16(x, false); }
KY_CONVERSION __hip_bfloat16 __float2bfloat16_ru(float x) { return kernelyard_cut_to_bfloat16(x, x > 0); }
KY_CONVERSION __hip_bfloat16 __float2bfloat16_rd(float x) { return kernelyard_cut_to_bfloat16(x, x < 0); }

KY_CONVERSION int __bfloat162int_rz(__hip_bfloat16 x) { return __bfloat162float(x); }
KY_CONVERSION int __bfloat162int_rn(__hip_bfloat16 x) { return __builtin_rintf(__bfloat162float(x)); }

#undef KY_CONVERSION
