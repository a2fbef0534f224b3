// Stands in for each of CUB's headers. hipCUB's warps are whole waves unless told otherwise, so
// builder/hipify.py puts these names in place of those that depend on a warp's size.
#pragma once

#include <hipcub/hipcub.hpp>

#include "kernelyard_warp.h"

namespace cub = hipcub;

template <typename T, int kThreads = kernelyard_warp_size>
using kernelyard_cub_WarpReduce = hipcub::WarpReduce<T, kThreads>;
template <typename T, int kThreads = kernelyard_warp_size>
using kernelyard_cub_WarpScan = hipcub::WarpScan<T, kThreads>;
template <typename T, int kItems, auto kAlgorithm = hipcub::WARP_LOAD_DIRECT, int kThreads = kernelyard_warp_size>
using kernelyard_cub_WarpLoad = hipcub::WarpLoad<T, kItems, kAlgorithm, kThreads>;
template <typename T, int kItems, auto kAlgorithm = hipcub::WARP_STORE_DIRECT, int kThreads = kernelyard_warp_size>
using kernelyard_cub_WarpStore = hipcub::WarpStore<T, kItems, kAlgorithm, kThreads>;
template <typename T, int kItems, int kThreads = kernelyard_warp_size>
using kernelyard_cub_WarpExchange = hipcub::WarpExchange<T, kItems, kThreads>;
template <typename Key, int kItems, int kThreads = kernelyard_warp_size, typename Value = hipcub::NullType>
using kernelyard_cub_WarpMergeSort = hipcub::WarpMergeSort<Key, kItems, kThreads, Value>;

__device__ inline unsigned kernelyard_cub_LaneId() { return kernelyard_lane_id(); }
__device__ inline unsigned kernelyard_cub_WarpId() { return rocprim::flat_block_thread_id() / kernelyard_warp_size; }
__device__ inline auto kernelyard_cub_LaneMaskLt() { return kernelyard_lanemask_lt(); }
__device__ inline auto kernelyard_cub_LaneMaskGt() { return kernelyard_lanemask_gt(); }
__device__ inline auto kernelyard_cub_LaneMaskLe() { return ~kernelyard_lanemask_gt(); }
__device__ inline auto kernelyard_cub_LaneMaskGe() { return ~kernelyard_lanemask_lt(); }
