// Stands in for NVTX's headers. Only host code marks ranges, and a kernel file's host code is never called.
#pragma once

#include <stdint.h>

using nvtxRangeId_t = uint64_t;

inline void nvtxMark(const char*) {}
inline void nvtxMarkA(const char*) {}
inline int nvtxRangePush(const char*) { return 0; }
inline int nvtxRangePushA(const char*) { return 0; }
inline int nvtxRangePop() { return 0; }
inline nvtxRangeId_t nvtxRangeStart(const char*) { return 0; }
inline nvtxRangeId_t nvtxRangeStartA(const char*) { return 0; }
inline void nvtxRangeEnd(nvtxRangeId_t) {}
inline void nvtxNameCudaStreamA(const void*, const char*) {}
inline void nvtxNameCudaEventA(const void*, const char*) {}
