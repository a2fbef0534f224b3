// Written for any size of warp, with HIP's calls on AMD and CUDA's on NVIDIA.
#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime.h>
#define EXCHANGE(value, distance) __shfl_xor(value, distance)
#define FROM_LANE(value, lane) __shfl(value, lane)
#define BALLOT(predicate) __ballot(predicate)
#else
#define EXCHANGE(value, distance) __shfl_xor_sync(0xffffffff, value, distance)
#define FROM_LANE(value, lane) __shfl_sync(0xffffffff, value, lane)
#define BALLOT(predicate) __ballot_sync(0xffffffff, predicate)
#endif

// A warp for each row of 128.
extern "C" __global__ void row_sums(const float* x, float* sums) {
  const int row = threadIdx.x / warpSize, lane = threadIdx.x % warpSize;
  float sum = 0;
  for (int i = 0; i < 128; i += warpSize) sum += x[row * 128 + i + lane];
  for (int distance = warpSize / 2; distance; distance /= 2) sum += EXCHANGE(sum, distance);
  sum = FROM_LANE(sum, 0);
  if (lane == 0) sums[row] = sum;
}

// Each thread says how wide its warp is, what the warp's last number is, and which of its numbers are odd.
extern "C" __global__ void survey(const int* x, int* out) {
  const int value = x[threadIdx.x];
  out[threadIdx.x] = warpSize;
  out[128 + threadIdx.x] = FROM_LANE(value, warpSize - 1);
  const unsigned long long odd = BALLOT(value & 1);
  out[256 + threadIdx.x] = odd;
  out[384 + threadIdx.x] = odd >> 32;
}
