// RMSNorm, scale and conversion to fp8: the launchers.
#include "rmsnorm.h"

#include <algorithm>
#include <cmath>

#include "launchers.h"

namespace kernelyard {
namespace {

// HIP allows 2^32 threads in a launch.
constexpr int64_t kMaxLaunchRows = 1 << 21;

int divide_up(int a, int b) { return (a + b - 1) / b; }

struct Launch {
  void (*kernel)(const uint16_t*, const uint16_t*, const float*, uint16_t*, int64_t, int, int, Epilogue);
  dim3 block;
};

// Whole teams, enough for the row.
int threads_for(int hidden, int chunks_each) {
  return std::min(divide_up(hidden, kTeam * chunks_each * kChunk) * kTeam, kMaxThreads);
}

template <typename Type, int kThreads, int kChunks, Scaling kScaling = kStatic, bool kResidual = false>
Launch resident(int hidden) {
  const auto kernel = rmsnorm_resident<Type, kThreads, kChunks, kScaling, kResidual>;
  if (kAllThreads<kThreads>) return {kernel, dim3(kThreads, kBlock<kThreads> / kThreads)};
  return {kernel, dim3(threads_for(hidden, kChunks))};
}

// Two chunks for each thread were quickest, except where many short rows would leave many lanes idle.
template <typename Type>
Launch plain_form(int64_t rows, int hidden) {
  if (hidden <= 128) return resident<Type, 16, 1>(hidden);
  if (hidden <= 384 && rows > 2048) return resident<Type, 16, 3>(hidden);
  if (hidden <= 512) return resident<Type, 32, 2>(hidden);
  if (hidden <= 4096) return resident<Type, 256, 2>(hidden);
  if (hidden <= 5120) return resident<Type, 320, 2>(hidden);
  if (hidden <= 8192) return resident<Type, 512, 2>(hidden);
  if (hidden <= 16384) return resident<Type, 512, 4>(hidden);
  return resident<Type, 1024, 4>(hidden);
}

// Fewer shapes, to keep the build short.
template <typename Type, Scaling kScaling, bool kResidual>
Launch other_form(int hidden) {
  if (hidden <= 512) return resident<Type, 32, 2, kScaling, kResidual>(hidden);
  if (hidden <= 8192) return resident<Type, 512, 2, kScaling, kResidual>(hidden);
  return resident<Type, 512, 4, kScaling, kResidual>(hidden);
}

template <typename Type>
Launch choose_launch(int64_t rows, int hidden, bool aligned, Scaling scaling, bool residual) {
  const dim3 two_pass_block(threads_for(hidden, 4));
  if (!aligned) return {rmsnorm_two_pass<Type, SingleElements>, two_pass_block};
  if (scaling == kStatic && !residual && hidden <= 32768) return plain_form<Type>(rows, hidden);
  if (hidden > 16384) return {rmsnorm_two_pass<Type, WholeChunks>, two_pass_block};
  switch (scaling) {
    case kStatic:
      return other_form<Type, kStatic, true>(hidden);
    case kMoe:
      return other_form<Type, kMoe, false>(hidden);
    case kPerToken:
      return residual ? other_form<Type, kPerToken, true>(hidden)
                      : other_form<Type, kPerToken, false>(hidden);
    default:
      return residual ? other_form<Type, kPerGroup, true>(hidden)
                      : other_form<Type, kPerGroup, false>(hidden);
  }
}

template <typename T>
void advance(T*& pointer, int64_t count) {
  if (pointer) pointer += count;
}

int run(const uint16_t* input, const uint16_t* weight, const float* scale, uint16_t* residual, int64_t rows,
        int hidden, int64_t row_stride, KernelyardDtype dtype, Epilogue epilogue, Stream stream) {
  const auto bits = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const bool aligned = hidden % kChunk == 0 && row_stride % kChunk == 0 && bits(epilogue.out) % kChunk == 0 &&
                       (bits(input) | bits(weight) | bits(residual)) % 16 == 0;
  const auto choose = dtype == kKernelyardBFloat16 ? choose_launch<BFloat16> : choose_launch<Float16>;
  const Launch launch = choose(rows, hidden, aligned, epilogue.scaling, residual);
  // Both terms are positive, so that a sum which has overflowed gives infinity and not NaN.
  epilogue.inverse_hidden[0] = std::nextafter(1.0f / hidden, 0.0f);
  epilogue.inverse_hidden[1] = 1.0 / hidden - epilogue.inverse_hidden[0];

  while (rows > 0) {
    const int count = std::min(rows, kMaxLaunchRows);
    const int error = launch_kernel(launch.kernel, divide_up(count, launch.block.y), launch.block, stream,
                                    epilogue.pdl, input, weight, scale, residual, row_stride, count, hidden,
                                    epilogue);
    if (error) return error;
    const int64_t elements = int64_t{count} * hidden;
    rows -= count;
    advance(input, count * row_stride);
    advance(residual, elements);
    advance(epilogue.out, elements);
    advance(epilogue.out_float, elements);
    advance(epilogue.out_second, elements);
    advance(epilogue.scales, int64_t{count} * epilogue.scales_per_row);
  }
  return 0;
}

}  // namespace
}  // namespace kernelyard

int kernelyard_rmsnorm(const void* input, const void* weight, const float* scale, float scale0, float scale1,
                       void* out, float* out_float, void* out_second, int64_t rows, int hidden,
                       int64_t row_stride, float eps, KernelyardDtype dtype, bool pdl, void* stream) {
  using namespace kernelyard;
  Epilogue epilogue{static_cast<uint8_t*>(out), {scale0, scale1}, eps, {}, pdl};
  epilogue.out_float = out_float;
  epilogue.out_second = static_cast<uint8_t*>(out_second);
  epilogue.scaling = out_second ? kMoe : kStatic;
  return run(static_cast<const uint16_t*>(input), static_cast<const uint16_t*>(weight), scale, nullptr, rows,
             hidden, row_stride, dtype, epilogue, static_cast<Stream>(stream));
}

int kernelyard_rmsnorm_quant(const void* input, const void* weight, const float* scale, float scale0,
                             void* residual, void* out, float* scales, int scales_per_row, int64_t rows,
                             int hidden, int64_t row_stride, float eps, KernelyardDtype dtype, bool pdl,
                             void* stream) {
  using namespace kernelyard;
  Epilogue epilogue{static_cast<uint8_t*>(out), {scale0}, eps, {}, pdl};
  epilogue.scales = scales;
  epilogue.scales_per_row = scales_per_row;
  epilogue.scaling = !scales ? kStatic : scales_per_row == 1 ? kPerToken : kPerGroup;
  return run(static_cast<const uint16_t*>(input), static_cast<const uint16_t*>(weight), scale,
             static_cast<uint16_t*>(residual), rows, hidden, row_stride, dtype, epilogue,
             static_cast<Stream>(stream));
}
