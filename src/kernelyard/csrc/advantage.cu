// PufferLib's advantage recurrence, as a scan over each row from its end.
#include <algorithm>

#include "launchers.h"
#include "platform.h"

namespace kernelyard {

constexpr int kSteps = 4;  // Neighbouring steps that one thread takes.
constexpr int kScanBlock = 256;

template <typename Float>
struct Strided {
  Float* data;
  int64_t row_stride, step_stride;

  KY_DEVICE Float& at(int64_t row, int64_t step) const { return data[row * row_stride + step * step_stride]; }
};

// carry -> offset + factor * carry. One step has this form, and so has any run of steps.
struct Affine {
  float offset, factor;

  KY_DEVICE float operator()(float carry) const { return fmaf(factor, carry, offset); }
  KY_DEVICE Affine operator()(Affine later) const { return {(*this)(later.offset), factor * later.factor}; }
};

struct Coefficients {
  float gamma, gamma_lambda, rho_clip, c_clip;

  KY_DEVICE Affine step(float value, float weight, float next_value, float reward, float done) const {
    // fminf would hide a NaN.
    const auto clip = [&](float limit) { return weight > limit ? limit : weight; };
    const float alive = 1 - done;
    return {clip(rho_clip) * (fmaf(gamma * next_value, alive, reward) - value),
            gamma_lambda * clip(c_clip) * alive};
  }
};

struct Rollout {
  Strided<const float> values, rewards, dones, importance;
  Strided<float> advantages;
  Coefficients coefficients;
};

// A thread's steps, and the one after them.
struct Window {
  float at[kSteps + 1];
};

// Loads past a row's end are moved back into it. A branch would make each load wait for the one before.
template <bool kVectors>
KY_DEVICE Window load_window(const Strided<const float>& from, int64_t row, int64_t first, int64_t steps) {
  if constexpr (kVectors) {
    const float* const start = from.data + row * from.row_stride + (first < steps ? first : 0);
    const float4 own = *reinterpret_cast<const float4*>(start);
    return {{own.x, own.y, own.z, own.w, start[first + kSteps < steps ? kSteps : 0]}};
  } else {
    Window window;
#pragma unroll
    for (int i = 0; i <= kSteps; ++i) window.at[i] = from.at(row, first + i < steps ? first + i : 0);
    return window;
  }
}

// Returns what the row's later threads in this wave do to a carry, and makes `run` what all of them do.
KY_DEVICE Affine scan_wave(Affine& run) {
  Affine later = {0, 1};
#pragma unroll
  for (int lanes = 1; lanes < kWaveSize; lanes *= 2) {
    if (lanes >= blockDim.x) continue;
    const Affine other = {shuffle_xor(run.offset, lanes), shuffle_xor(run.factor, lanes)};
    const bool other_is_later = !(threadIdx.x & lanes);
    later = other_is_later ? later(other) : later;
    run = other_is_later ? run(other) : other(run);
  }
  return later;
}

// Returns the carry into this thread's steps, and moves `carry` from the tile's end to its start.
KY_DEVICE float scan_tile(Affine run, float& carry) {
  const Affine later = scan_wave(run);
  float into_wave = carry;
  if (blockDim.x <= kWaveSize) {
    carry = run(carry);
    return later(into_wave);
  }

  __shared__ Affine of_block[kScanBlock / kWaveSize];
  const int waves = blockDim.x / kWaveSize, own = threadIdx.x / kWaveSize;
  Affine* const of_row = of_block + threadIdx.y * waves;
  if (threadIdx.x % kWaveSize == 0) of_row[own] = run;
  __syncthreads();
#pragma unroll 1
  for (int wave = waves - 1; wave >= 0; --wave) {
    if (wave == own) into_wave = carry;
    carry = of_row[wave](carry);
  }
  __syncthreads();
  return later(into_wave);
}

// The advantages of this thread's first `count` steps. `scan` takes their run, and gives the carry into it.
template <typename Scan>
KY_DEVICE Window solve(const Coefficients& coefficients, const Window& values, const Window& rewards,
                       const Window& dones, const Window& importance, int count, Scan scan) {
  Affine own[kSteps];
#pragma unroll
  for (int i = 0; i < kSteps; ++i) {
    const Affine step = coefficients.step(values.at[i], importance.at[i], values.at[i + 1], rewards.at[i + 1],
                                          dones.at[i + 1]);
    own[i] = i < count ? step : Affine{0, 0};
  }

  Window results;
  results.at[kSteps] = scan(own[0](own[1])(own[2](own[3])));
#pragma unroll
  for (int i = kSteps - 1; i >= 0; --i) results.at[i] = own[i](results.at[i + 1]);
  return results;
}

template <bool kVectors>
KY_DEVICE void store_steps(float* out, int64_t step_stride, const float* results, int count) {
  if constexpr (!kVectors) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      if (i < count) out[i * step_stride] = results[i];
    }
  } else if (count >= kSteps) {
    *reinterpret_cast<float4*>(out) = {results[0], results[1], results[2], results[3]};
  } else if (count > 0) {  // All but the row's last column.
    *reinterpret_cast<float2*>(out) = {results[0], results[1]};
    out[2] = results[2];
  }
}

// A row has blockDim.x threads, a power of two, which take it in tiles.
template <bool kVectors>
__global__ void __launch_bounds__(kScanBlock)
    advantage_scan(int64_t first_row, int64_t rows, int64_t steps, Rollout rollout) {
  const int64_t wanted_row = first_row + blockIdx.x * blockDim.y + threadIdx.y;
  const int64_t row = wanted_row < rows ? wanted_row : 0;
  const int64_t tile = blockDim.x * kSteps;

  float carry = 0;
  for (int64_t start = (steps - 2) & -tile; start >= 0; start -= tile) {
    const int64_t first = start + threadIdx.x * kSteps;
    const Window values = load_window<kVectors>(rollout.values, row, first, steps);
    const Window rewards = load_window<kVectors>(rollout.rewards, row, first, steps);
    const Window dones = load_window<kVectors>(rollout.dones, row, first, steps);
    const Window importance = load_window<kVectors>(rollout.importance, row, first, steps);
    finish_issuing_loads();

    const int64_t left = wanted_row < rows ? steps - 1 - first : 0;
    const int count = left > kSteps ? kSteps : left < 0 ? 0 : left;
    const Window results = solve(rollout.coefficients, values, rewards, dones, importance, count,
                                 [&](Affine run) { return scan_tile(run, carry); });
    const Strided<float> out = {rollout.advantages.data, rollout.advantages.row_stride,
                                kVectors ? 1 : rollout.advantages.step_stride};
    store_steps<kVectors>(&out.at(row, first), out.step_stride, results.at, count);
  }
}

// The usual rollout: dense tensors, and rows that fit a wave. Such a call takes a few µs, in which the
// general kernel's 64-bit addresses and longer parameters show.
__global__ void __launch_bounds__(kScanBlock)
    advantage_short_rows(const float* values, const float* rewards, const float* dones,
                         const float* importance, int rows, int steps, float* advantages,
                         Coefficients coefficients) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y, first = threadIdx.x * kSteps;
  const int count = row < rows ? steps - 1 - first : 0;
  const unsigned offset = count > 0 ? row * steps + first : 0;
  const auto load = [&](const float* from) { return *reinterpret_cast<const float4*>(from + offset); };
  const float4 loaded[] = {load(values), load(rewards), load(dones), load(importance)};
  finish_issuing_loads(steps);
  const auto window = [](float4 own) { return Window{{own.x, own.y, own.z, own.w, from_next_lane(own.x)}}; };
  const Window results = solve(coefficients, window(loaded[0]), window(loaded[1]), window(loaded[2]),
                               window(loaded[3]), count, [](Affine run) { return scan_wave(run)(0); });
  store_steps<true>(advantages + offset, 1, results.at, count);
}

// PufferLib's method, for the suite to compare with.
__global__ void __launch_bounds__(kScanBlock)
    advantage_thread_per_row(int64_t first_row, int64_t rows, int64_t steps, Rollout rollout) {
  const int64_t row = first_row + blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= rows) return;
  float carry = 0;
  for (int64_t t = steps - 2; t >= 0; --t) {
    const Affine step = rollout.coefficients.step(
        rollout.values.at(row, t), rollout.importance.at(row, t), rollout.values.at(row, t + 1),
        rollout.rewards.at(row, t + 1), rollout.dones.at(row, t + 1));
    rollout.advantages.at(row, t) = carry = step(carry);
  }
}

}  // namespace kernelyard

int kernelyard_advantage(const float* values, const float* rewards, const float* dones,
                         const float* importance, float* advantages, const int64_t* strides, int64_t rows,
                         int64_t steps, float gamma, float lam, float rho_clip, float c_clip,
                         bool thread_per_row, void* stream) {
  using namespace kernelyard;
  if (rows == 0 || steps < 2) return 0;
  const Rollout rollout{{values, strides[0], strides[1]},
                        {rewards, strides[2], strides[3]},
                        {dones, strides[4], strides[5]},
                        {importance, strides[6], strides[7]},
                        {advantages, strides[8], strides[9]},
                        {gamma, gamma * lam, rho_clip, c_clip}};
  const auto aligned = [](const auto&... each) {
    return ((each.step_stride == 1 && each.row_stride % kSteps == 0 &&
             reinterpret_cast<uintptr_t>(each.data) % sizeof(float4) == 0) &&
            ...);
  };
  const bool vectors = steps % kSteps == 0 && aligned(rollout.values, rollout.rewards, rollout.dones,
                                                      rollout.importance, rollout.advantages);
  auto kernel = vectors ? advantage_scan<true> : advantage_scan<false>;
  int threads = 1;
  if (thread_per_row) {
    kernel = advantage_thread_per_row;
  } else {
    while (threads < kScanBlock && threads * kSteps < steps - 1) threads *= 2;
  }

  const dim3 block(threads, kScanBlock / threads);
  const bool dense = strides[0] == steps && std::equal(strides, strides + 8, strides + 2);
  // 32 threads are within a wave of either size.
  if (!thread_per_row && vectors && dense && threads <= 32 && rows * steps <= 1 << 30) {
    advantage_short_rows<<<(rows + block.y - 1) / block.y, block, 0, static_cast<Stream>(stream)>>>(
        values, rewards, dones, importance, rows, steps, advantages, rollout.coefficients);
    return take_last_error();
  }

  constexpr int64_t kMaxBlocks = (1u << 31) / kScanBlock;  // HIP allows under 2^32 threads in a launch.
  for (int64_t first = 0; first < rows; first += kMaxBlocks * block.y) {
    const unsigned blocks = std::min((rows - first + block.y - 1) / block.y, kMaxBlocks);
    kernel<<<blocks, block, 0, static_cast<Stream>(stream)>>>(first, rows, steps, rollout);
    if (const int error = take_last_error()) return error;
  }
  return 0;
}
