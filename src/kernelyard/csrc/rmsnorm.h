// RMSNorm, scale and conversion to fp8: the kernels. rmsnorm.cu chooses among them.
#pragma once

#include "rows.h"

namespace kernelyard {

// Where the scale comes from. kMoe is two static scales, and a float32 result as well.
enum Scaling : int { kStatic, kMoe, kPerToken, kPerGroup };

constexpr int kGroup = 128;
static_assert(kGroup == kStep, "a run of threads holds one group in each of its chunks");

// Keeps the scale of a row of zeros above zero.
constexpr float kLeastMagnitude = 1e-10f;

// What the first loads do not need. AMD GPUs preload only the plain parameters that come before it.
struct Epilogue {
  uint8_t* out;
  float host_scale[2];
  float eps;
  float inverse_hidden[2];  // Two terms, so that the mean of equal values is exact.
  bool pdl;
  float* out_float;
  uint8_t* out_second;
  float* scales;
  int scales_per_row;
  Scaling scaling;

  // All that row_sum and the stores need, behind one wait.
  KY_DEVICE void read_parameters(unsigned threads) const {
    read_now(threads, out, host_scale[0], host_scale[1], eps, inverse_hidden[0], inverse_hidden[1],
             out_float, out_second, scales, scales_per_row);
  }

  KY_DEVICE float norm(float sum) const {
    return approximate_rsqrt(fmaf(sum, inverse_hidden[0], fmaf(sum, inverse_hidden[1], eps)));
  }

  // `weighted` is input times weight, which is exact in float32.
  template <typename Access>
  static KY_DEVICE void store_scaled(uint8_t* to, int count, const Chunk& weighted, float norm,
                                     float inverse) {
    // A finite factor keeps zeros zero under a tiny scale.
    if (count > 0) Access::store_fp8(to, weighted * without_infinity(norm * inverse), count);
  }

  template <typename Access>
  KY_DEVICE void store_moe(int64_t offset, int count, const Chunk& weighted, float norm, float scale) const {
    Access::store_float(out_float + offset, weighted * norm, count);
    store_scaled<Access>(out_second + offset, count, weighted, norm, reciprocal(scale));
  }

  // Chooses the scale for values up to `largest`, stores it if this thread `leads`, and gives its reciprocal.
  KY_DEVICE float choose_scale(float largest, bool leads, unsigned row, unsigned index) const {
    const float scale = larger_magnitude(largest, kLeastMagnitude) * (1 / kLargestFp8);
    if (leads) scales[uint64_t{row} * unsigned(scales_per_row) + index] = scale;
    return approximate_reciprocal(scale);
  }
};

constexpr int kShortRowBlock = 128;  // Rows that need a team or less share a block of this many threads.

template <int kThreads>
constexpr int kBlock = kThreads > kTeam ? kThreads : kShortRowBlock;

// Registers set how many rows are in flight. About 40 KB of loads for each multiprocessor was quickest.
constexpr int registers_for(int threads, int chunks, bool residual) {
  return chunks > 3 || residual ? 64 : chunks == 3 || threads == 256 ? 48 : 40;
}

// Holds the row in registers, kChunks chunks for each thread, and waits for memory once.
// Keep it short: with small batches, and near the memory ceiling too, each instruction shows in the time.
template <typename Type, int kThreads, int kChunks, Scaling kScaling, bool kResidual>
__global__ void KY_LAUNCH_BOUNDS(kBlock<kThreads>, registers_for(kThreads, kChunks, kResidual))
    rmsnorm_resident(const uint16_t* input, const uint16_t* weight, const float* scale, uint16_t* residual,
                     int64_t row_stride, int rows, int hidden, Epilogue epilogue) {
  const unsigned row = kThreads > kTeam ? blockIdx.x : blockIdx.x * (kShortRowBlock / kThreads) + threadIdx.y;
  const unsigned thread = threadIdx.x;
  __builtin_assume(thread < kThreads);
  const unsigned column = first_column<kChunks>();
  constexpr int kNone = kScaling == kMoe ? -kStep : 0;  // store_float also looks at the chunks before.
  const int remaining = kThreads > kTeam || row < rows ? int(hidden - column) : kNone;
  const int64_t offset = uint64_t{row} * unsigned(hidden) + column;
  input += row * row_stride + column;
  const uint16_t* const spare = weight;
  weight += column;

  uint4 inputs[kChunks] = {}, residuals[kChunks] = {}, weights[kChunks] = {};
  const auto load = [&](uint4* to, const uint16_t* from) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) load_if(i * kStep < remaining, to[i], from + i * kStep, spare);
  };
  wait_for_earlier_kernels();
  load(weights, weight);  // First, since many blocks queue for the same lines.
  load(inputs, input);
  if (kResidual) load(residuals, residual + offset);
  finish_issuing_loads(hidden);  // The epilogue's parameters miss the constant cache: read them meanwhile.
  epilogue.read_parameters(kAllThreads<kThreads> ? kThreads : blockDim.x);
  const float first_scale = kScaling <= kMoe && scale ? load_uniform(scale) : epilogue.host_scale[0];
  const float second_scale = kScaling == kMoe && scale ? load_uniform(scale + 1) : epilogue.host_scale[1];
  if (epilogue.pdl) let_later_kernels_start();
  finish_issuing_loads();

  SumAndLargest parts[kChunks];
  Chunk weighted[kChunks];
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    finish_load_if(i * kStep < remaining, weights[i]);
    finish_load_if(i * kStep < remaining, inputs[i]);
    if (kResidual) {
      finish_load_if(i * kStep < remaining, residuals[i]);
      inputs[i] = add<Type>(inputs[i], residuals[i]);
      if (i * kStep < remaining) WholeChunks::store(residual + offset + i * kStep, inputs[i], kChunk);
    }
    const Chunk values = unpack<Type>(inputs[i]);
    weighted[i] = values * unpack<Type>(weights[i]);
    parts[i] = {sum_of_squares(values),
                kScaling == kPerGroup ? largest_in_run(weighted[i]) : largest_magnitude(weighted[i])};
  }
  SumAndLargest whole = tree_sum<kChunks>(parts);
  float inverse = reciprocal(not_before(first_scale, whole.sum));  // The scale is the last to arrive.
  if constexpr (kScaling == kPerToken) {
    whole = row_sum<kThreads, kChunks>(whole);
  } else {
    whole.sum = row_sum<kThreads, kChunks>(whole.sum);
  }
  const float norm = epilogue.norm(whole.sum);
  if (kScaling == kPerToken) {
    inverse = epilogue.choose_scale(whole.largest * norm, remaining == hidden, row, 0);
  }

#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    const int count = remaining - i * kStep;
    if (kScaling != kMoe && count <= 0) return;
    if (kScaling == kPerGroup) {
      const bool leads = thread % kRun == 0;
      inverse = epilogue.choose_scale(parts[i].largest * norm, leads, row, column / kGroup + i);
    }
    epilogue.store_scaled<WholeChunks>(epilogue.out + offset + i * kStep, count, weighted[i], norm, inverse);
    if (kScaling == kMoe) {
      epilogue.store_moe<WholeChunks>(offset + i * kStep, count, weighted[i], norm, second_scale);
    }
  }
}

// Reads the row twice, for rows that are too long or not aligned. One instance serves every form.
template <typename Type, typename Access>
__global__ void __launch_bounds__(kMaxThreads)
    rmsnorm_two_pass(const uint16_t* input, const uint16_t* weight, const float* scale, uint16_t* residual,
                     int64_t row_stride, int, int hidden, Epilogue epilogue) {
  constexpr int kChunks = 4, kSpan = kMaxThreads * kChunks * kChunk;
  const unsigned row = blockIdx.x;
  const int64_t start = int64_t{row} * hidden;
  const Scaling scaling = epilogue.scaling;
  input += row * row_stride;
  const auto load = [&](const uint16_t* from, int at) {
    return at < hidden ? Access::load(from + at, hidden - at) : uint4{};
  };
  const auto load_input = [&](int at) {
    return residual ? add<Type>(load(input, at), load(residual + start, at)) : load(input, at);
  };
  wait_for_earlier_kernels();
  if (epilogue.pdl) let_later_kernels_start();

  SumAndLargest whole{};
  for (int column = first_column<kChunks>(); column < hidden; column += kSpan) {
    SumAndLargest parts[kChunks] = {};
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const int at = column + i * kStep;
      const Chunk values = unpack<Type>(load_input(at));
      parts[i].sum = sum_of_squares(values);
      if (scaling == kPerToken) parts[i].largest = largest_magnitude(values * unpack<Type>(load(weight, at)));
    }
    whole = whole + tree_sum<kChunks>(parts);
  }
  float inverse = reciprocal(scale ? scale[0] : epilogue.host_scale[0]);
  const float second_scale = scale && scaling == kMoe ? scale[1] : epilogue.host_scale[1];
  epilogue.read_parameters(blockDim.x);
  whole = row_sum<kMaxThreads, kChunks>(whole);
  const float norm = epilogue.norm(whole.sum);
  if (scaling == kPerToken) inverse = epilogue.choose_scale(whole.largest * norm, threadIdx.x == 0, row, 0);

  // Threads past the row's end stay in the loop, for the shuffles.
  for (int first = 0; first < hidden; first += blockDim.x * kChunk) {
    const int at = first + threadIdx.x * kChunk, count = hidden - at;
    const uint4 packed = load_input(at);
    const Chunk weighted = unpack<Type>(packed) * unpack<Type>(load(weight, at));
    if (residual && count > 0) Access::store(residual + start + at, packed, count);
    if (scaling == kPerGroup) {
      const bool leads = threadIdx.x % kRun == 0 && count > 0;
      inverse = epilogue.choose_scale(largest_in_run(weighted) * norm, leads, row, at / kGroup);
    }
    epilogue.store_scaled<Access>(epilogue.out + start + at, count, weighted, norm, inverse);
    if (scaling == kMoe) epilogue.store_moe<Access>(start + at, count, weighted, norm, second_scale);
  }
}

}  // namespace kernelyard
