// The library's C interface, free of torch and of either vendor's headers.
// Each function returns 0 or the GPU runtime's error code, and works on the current device.
#pragma once

#include <cstdint>

#define KY_EXPORT extern "C" __attribute__((visibility("default")))

enum KernelyardDtype : int { kKernelyardBFloat16 = 0, kKernelyardFloat16 = 1, kKernelyardFloat8 = 2 };

KY_EXPORT const char* kernelyard_error_string(int error);
KY_EXPORT int kernelyard_current_device(int* device);

// Whether the device's fp8 is e4m3fnuz rather than e4m3fn. Slow: keep the answer.
KY_EXPORT int kernelyard_uses_fnuz(int device, bool* fnuz);

// out = fp8(y / scale[0]), where y = input * rsqrt(mean(input^2) + eps) * weight.
//
// input is [rows, hidden], with row_stride elements between rows, and weight is [hidden]; any alignment.
// scale is device memory, or null to use scale0 and scale1 in its place.
// Outputs are dense, and aligned to 16 bytes. out_float and out_second are both null, or get y and
// fp8(y / scale[1]). pdl asks for programmatic dependent launch, where the GPU has it.
KY_EXPORT int kernelyard_rmsnorm(const void* input, const void* weight, const float* scale, float scale0,
                                 float scale1, void* out, float* out_float, void* out_second, int64_t rows,
                                 int hidden, int64_t row_stride, float eps, KernelyardDtype dtype,
                                 bool pdl, void* stream);

// The same with one result, of any alignment, and two options.
//
// residual is null, or dense: it gets residual + input, which then stands for input.
// scales is null, or gets the scales that are chosen in place of scale[0]: scales_per_row is 1, or one for
// each 128 elements, rounded up.
KY_EXPORT int kernelyard_rmsnorm_quant(const void* input, const void* weight, const float* scale,
                                       float scale0, void* residual, void* out, float* scales,
                                       int scales_per_row, int64_t rows, int hidden, int64_t row_stride,
                                       float eps, KernelyardDtype dtype, bool pdl, void* stream);

// The advantage recurrence of ops/advantage.py. The five tensors are [rows, steps], and `strides` is host
// memory with each one's two strides, in elements. The last column of `advantages` is not written.
KY_EXPORT int kernelyard_advantage(const float* values, const float* rewards, const float* dones,
                                   const float* importance, float* advantages, const int64_t* strides,
                                   int64_t rows, int64_t steps, float gamma, float lam, float rho_clip,
                                   float c_clip, bool thread_per_row, void* stream);

// The probes of ops/peak.py. Pointers are aligned to 16 bytes, which is also a chunk's size.
KY_EXPORT int kernelyard_peak_copy(const void* source, void* out, int64_t chunks, int blocks, int threads,
                                   void* stream);
KY_EXPORT int kernelyard_peak_launch(float* out, float value, void* stream);
// a has 16 bytes for each task, b has 4 in all, and out has 128 values for each task. threads is 128 or 256.
KY_EXPORT int kernelyard_peak_matrix(const void* a, const void* b, float* out, int tasks, KernelyardDtype dtype,
                                     int blocks, int threads, void* stream);
// Writes the depth of the device's matrix instruction for the type, or 0 if it has none.
KY_EXPORT int kernelyard_peak_depth(int* out, KernelyardDtype dtype, void* stream);
