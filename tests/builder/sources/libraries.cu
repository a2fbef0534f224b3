// The headers and calls that kernels in public repositories commonly use.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime_api.h>
#include <device_launch_parameters.h>
#include <math_constants.h>
#if defined(__HIP__) || __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
void mark() { nvtxRangePushA("step"); }
#endif

#include <cub/cub.cuh>

#ifndef __CUDACC__
#error "a header would leave out its device code"
#endif

namespace cg = cooperative_groups;

__constant__ float bias;

__global__ void sums(const float* x, float* y) {
  __shared__ cub::BlockReduce<float, 128>::TempStorage storage;
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const float own = __ldcs(x + min(99, threadIdx.x));
  const float largest = cg::reduce(warp, fmaxf(own, -CUDART_INF_F), cg::greater<float>());
  __stcs(y, cub::BlockReduce<float, 128>(storage).Sum(largest) + bias + __ldcg(y + 1));
}

__global__ void convert(const float4* x, __nv_bfloat162* pairs, __nv_fp8_e4m3* bytes, __nv_fp8x4_e5m2* quads) {
  const __nv_bfloat16 first = __shfl_xor_sync(0xffffffff, __float2bfloat16_rn(x->x), 1);
  pairs[0] = __floats2bfloat162_rn(__bfloat162float(first), float(bytes[1]));
  bytes[0] = __nv_fp8_e4m3(first);
  bytes[2] = __nv_fp8_e4m3(__shfl_down_sync(0xffffffff, __float2half(x->y), 1));
  quads[0] = __nv_fp8x4_e5m2(*x);
}

int main() {
  float value;
  int blocks, threads;
  memset(&value, 0, sizeof(value));
  cudaMemcpyToSymbol(bias, &value, sizeof(value));
  cudaFuncSetAttribute(sums, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, sums, 128, 0);
  return cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, sums) != cudaSuccess;
}
