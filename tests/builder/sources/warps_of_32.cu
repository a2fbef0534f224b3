// Written for NVIDIA alone: nothing here names a warp's size, and all of it needs 32.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

extern "C" __global__ void across_lanes(const int* x, int* out) {
  constexpr unsigned kAll = 0xffffffff;
  const int value = x[threadIdx.x];
  const auto tile = cg::tiled_partition<32>(cg::this_thread_block());
  const auto put = [&](int row, int result) { out[row * 128 + threadIdx.x] = result; };
  put(0, __shfl_sync(kAll, value, 3));
  put(1, __shfl_up_sync(kAll, value, 5));
  put(2, __shfl_down_sync(kAll, value, 5));
  put(3, __shfl_xor_sync(kAll, value, 17));
  put(4, __ballot_sync(kAll, value & 1));
  put(5, __any_sync(kAll, value == 0));
  put(6, __all_sync(kAll, value != 0));
  put(7, __reduce_add_sync(kAll, value));
  put(8, cg::reduce(tile, value, cg::greater<int>()));
  put(9, tile.shfl(value, 3));
  put(10, tile.ballot(value & 1));
  put(11, (threadIdx.x & 31) < 7 ? __activemask() : 0);
}
