// Parts for kernels that share a row among threads, in chunks of 16 bytes.
//
// A row's sum is one fixed binary tree over its chunks, padded with zeros: first the four chunks that lie
// kRun apart, then the kRun neighbours, then ever larger spans. Every launch shape computes that tree, so
// which kernel the launcher chooses never changes a byte.
#pragma once

#include "platform.h"

namespace kernelyard {

constexpr int kChunk = 8;  // Elements in 16 bytes.
constexpr int kRun = 16;   // Neighbouring threads that take neighbouring chunks: a whole cache line of fp8.
constexpr int kTeam = 32;  // Threads that add by shuffles. A wave of 64 holds two teams.
constexpr int kMaxThreads = 1024;

// Where a thread's first chunk starts. Its others follow every kStep elements.
constexpr int kStep = kRun * kChunk;
template <int kChunks>
KY_DEVICE int first_column() {
  return threadIdx.x / kRun * kChunks * kStep + threadIdx.x % kRun * kChunk;
}

struct BFloat16 {
  static KY_DEVICE float2 unpack(uint32_t pair) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
  }
  static KY_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_bfloat16_pairs(a, b); }
};

struct Float16 {
  static KY_DEVICE float2 unpack(uint32_t pair) { return {half_to_float(pair), half_to_float(pair >> 16)}; }
  static KY_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_half_pairs(a, b); }
};

struct Chunk {
  float at[kChunk];
};

template <typename Type>
KY_DEVICE Chunk unpack(uint4 packed) {
  const float2 a = Type::unpack(packed.x), b = Type::unpack(packed.y);
  const float2 c = Type::unpack(packed.z), d = Type::unpack(packed.w);
  return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

template <typename Type>
KY_DEVICE uint4 add(uint4 a, uint4 b) {
  return {Type::add(a.x, b.x), Type::add(a.y, b.y), Type::add(a.z, b.z), Type::add(a.w, b.w)};
}

KY_DEVICE Chunk operator*(Chunk chunk, float factor) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) chunk.at[i] *= factor;
  return chunk;
}

KY_DEVICE Chunk operator*(Chunk chunk, const Chunk& other) {
#pragma unroll
  for (int i = 0; i < kChunk; ++i) chunk.at[i] *= other.at[i];
  return chunk;
}

// Explicit fused operations, so that the compiler cannot round two kernels differently.
KY_DEVICE float sum_of_squares(const Chunk& chunk) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kChunk; ++i) sum = fmaf(chunk.at[i], chunk.at[i], sum);
  return sum;
}

KY_DEVICE float largest_magnitude(const Chunk& chunk) {
  const auto of_four = [](const float* x) {
    return larger_magnitude(larger_magnitude(x[0], x[1]), larger_magnitude(x[2], x[3]));
  };
  return larger_magnitude(of_four(chunk.at), of_four(chunk.at + 4));
}

// Over the kStep elements that a run of threads holds. Every thread of the team must call it.
KY_DEVICE float largest_in_run(const Chunk& chunk) {
  float largest = largest_magnitude(chunk);
#pragma unroll
  for (int lanes = 1; lanes < kRun; lanes *= 2) {
    largest = larger_magnitude(largest, shuffle_xor(largest, lanes));
  }
  return largest;
}

// Memory access for rows that are whole, aligned chunks. `count` is how many elements the row has left.
struct WholeChunks {
  static KY_DEVICE uint4 load(const uint16_t* from, int) { return *reinterpret_cast<const uint4*>(from); }
  static KY_DEVICE void store(uint16_t* to, uint4 packed, int) { *reinterpret_cast<uint4*>(to) = packed; }

  static KY_DEVICE void store_fp8(uint8_t* to, const Chunk& chunk, int) {
    const float* x = chunk.at;
    *reinterpret_cast<uint2*>(to) = {pack_fp8(x[0], x[1], x[2], x[3]), pack_fp8(x[4], x[5], x[6], x[7])};
  }

  // A chunk of floats takes two stores. The halves of a run trade, so that each store fills whole cache
  // lines. Every thread of the team must call it, even past the row's end.
  static KY_DEVICE void store_float(float* to, const Chunk& chunk, int count) {
    constexpr int kApart = kRun / 2 * kChunk;
    const bool upper = threadIdx.x & kRun / 2;
    float first[4], second[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float traded = shuffle_xor(upper ? chunk.at[i] : chunk.at[4 + i], kRun / 2);
      first[i] = upper ? traded : chunk.at[i];
      second[i] = upper ? chunk.at[4 + i] : traded;
    }
    if (upper) to += 4 - kApart, count += kApart;
    float4* const target = reinterpret_cast<float4*>(to);
    if (count > 0) target[0] = {first[0], first[1], first[2], first[3]};
    if (count > kApart) target[kApart / 4] = {second[0], second[1], second[2], second[3]};
  }
};

// The same for any alignment and length. Elements past the row's end read as zero.
struct SingleElements {
  static KY_DEVICE uint4 load(const uint16_t* from, int count) {
    const auto at = [&](int i) -> uint32_t { return i < count ? from[i] : 0; };
    return {at(0) | at(1) << 16, at(2) | at(3) << 16, at(4) | at(5) << 16, at(6) | at(7) << 16};
  }

  static KY_DEVICE void store(uint16_t* to, uint4 packed, int count) {
    const uint32_t words[] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) to[i] = words[i / 2] >> i % 2 * 16;
    }
  }

  static KY_DEVICE void store_fp8(uint8_t* to, const Chunk& chunk, int count) {
    const float* x = chunk.at;
    const uint32_t words[] = {pack_fp8(x[0], x[1], x[2], x[3]), pack_fp8(x[4], x[5], x[6], x[7])};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) to[i] = words[i / 4] >> i % 4 * 8;
    }
  }

  static KY_DEVICE void store_float(float* to, const Chunk& chunk, int count) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) to[i] = chunk.at[i];
    }
  }
};

// A sum and a largest magnitude, which go through the tree together and so share its barrier.
struct SumAndLargest {
  float sum, largest;
};

KY_DEVICE SumAndLargest operator+(SumAndLargest a, SumAndLargest b) {
  return {a.sum + b.sum, larger_magnitude(a.largest, b.largest)};
}

KY_DEVICE SumAndLargest shuffle_xor(SumAndLargest value, int lanes) {
  return {shuffle_xor(value.sum, lanes), shuffle_xor(value.largest, lanes)};
}

// Adds neighbours, then neighbouring pairs, and so on.
template <int kCount, typename Value>
KY_DEVICE Value tree_sum(const Value* values) {
  constexpr int kLeft = kCount > 16 ? 16 : kCount > 8 ? 8 : kCount > 4 ? 4 : kCount > 2 ? 2 : 1;
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return tree_sum<kLeft>(values) + tree_sum<kCount - kLeft>(values + kLeft);
  }
}

// Whether a row has exactly kThreads threads. Else it has as many teams of them as it needs.
template <int kThreads>
constexpr bool kAllThreads = kThreads <= kTeam || (kThreads & (kThreads - 1)) != 0;

// Gives each of a row's threads the row's sum. Every thread of the block must call it, once.
template <int kThreads, int kChunks, typename Value>
KY_DEVICE Value row_sum(Value value) {
  static_assert(kThreads == kRun || kChunks == 2 || kChunks == 4);
  static_assert(kWaveSize % kTeam == 0);
  if (kThreads > kRun && kChunks == 2) value = value + shuffle_xor(value, kRun);
  if constexpr (kShufflesWait) {
#pragma unroll
    for (int lanes = 1; lanes < kRun; lanes *= 4) {  // Two levels of the tree for each wait.
      value = (value + shuffle_xor(value, lanes)) +
              (shuffle_xor(value, 2 * lanes) + shuffle_xor(value, 3 * lanes));
    }
  } else {
#pragma unroll
    for (int lanes = 1; lanes < kRun; lanes *= 2) value = value + shuffle_xor(value, lanes);
  }
  if (kThreads > kRun && kChunks == 4) value = value + shuffle_xor(value, kRun);

  if constexpr (kThreads > kTeam) {
    constexpr int kTeams = kThreads / kTeam;
    alignas(16) __shared__ Value sums[kTeams];
    if (!kAllThreads<kThreads> && threadIdx.x >= blockDim.x / kTeam && threadIdx.x < kTeams) {
      sums[threadIdx.x] = {};
    }
    if (threadIdx.x % kTeam == 0) sums[threadIdx.x / kTeam] = value;
    __syncthreads();
    if constexpr (sizeof(Value) == sizeof(float)) return tree_sum<kTeams>(sums);
    // Wider values would not all fit in registers.
    static_assert(sizeof(Value) == sizeof(float) || (kTeams & (kTeams - 1)) == 0);
    value = sums[threadIdx.x % kTeams];
#pragma unroll
    for (int lanes = 1; lanes < kTeams; lanes *= 2) value = value + shuffle_xor(value, lanes);
  }
  return value;
}

// 1 / x without the branch of a division, by one Newton step. Zero and infinity skip the step.
KY_DEVICE float reciprocal(float x) {
  const float estimate = approximate_reciprocal(x);
  const float error = fmaf(-x, estimate, 1);
  return fabsf(error) < 1 ? fmaf(estimate, error, estimate) : estimate;
}

}  // namespace kernelyard
