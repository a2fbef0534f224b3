// The probes write to an `out` that ops/peak.py makes.
#pragma once

#include "bind.h"

namespace {

int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

// The tensor's memory, which must be dense, aligned, of that size, and on the GPU that `out` is on.
void* probe_memory(const Tensor& tensor, const char* name, int64_t bytes, const Tensor& out) {
  STD_TORCH_CHECK(tensor.is_cuda() && tensor.get_device_index() == out.get_device_index(), "`", name,
                  "` must be on the same GPU as the other tensors");
  STD_TORCH_CHECK(tensor.is_contiguous() && reinterpret_cast<uintptr_t>(tensor.data_ptr()) % 16 == 0, "`",
                  name, "` must be contiguous, and aligned to 16 bytes");
  STD_TORCH_CHECK(bytes_of(tensor) == bytes, "`", name, "` must have ", bytes, " bytes, not ",
                  bytes_of(tensor));
  return tensor.data_ptr();
}

template <typename Launch>
void launch_probe(const Tensor& out, Launch launch) {
  const OnDevice guard(out.get_device_index());
  check_runtime(launch(current_stream(out.get_device_index())));
}

KernelyardDtype matrix_dtype(ScalarType dtype) {
  if (dtype == ScalarType::Half) return kKernelyardFloat16;
  if (dtype == ScalarType::BFloat16) return kKernelyardBFloat16;
  STD_TORCH_CHECK(dtype == ScalarType::Float8_e4m3fn || dtype == ScalarType::Float8_e4m3fnuz,
                  "the matrix probe takes float16, bfloat16 or fp8, not ", dtype);
  return kKernelyardFloat8;
}

void peak_copy(Tensor out, Tensor source, int64_t blocks, int64_t threads) {
  const int64_t chunks = bytes_of(source) / 16;
  const void* const from = probe_memory(source, "source", 16 * chunks, out);
  void* const to = probe_memory(out, "out", 16 * chunks, out);
  launch_probe(out,
               [&](void* stream) { return kernelyard_peak_copy(from, to, chunks, blocks, threads, stream); });
}

void peak_launch(Tensor out, double value) {
  auto* const to = static_cast<float*>(probe_memory(out, "out", 4, out));
  launch_probe(out, [&](void* stream) { return kernelyard_peak_launch(to, value, stream); });
}

void peak_matrix(Tensor out, Tensor a, Tensor b, int64_t blocks, int64_t threads) {
  STD_TORCH_CHECK(threads == 128 || threads == 256, "`threads` must be 128 or 256, not ", threads);
  const int64_t tasks = bytes_of(a) / 16;
  const void* const left = probe_memory(a, "a", 16 * tasks, out);
  const void* const right = probe_memory(b, "b", 4, out);
  auto* const to = static_cast<float*>(probe_memory(out, "out", 128 * 4 * tasks, out));
  launch_probe(out, [&](void* stream) {
    return kernelyard_peak_matrix(left, right, to, tasks, matrix_dtype(a.scalar_type()), blocks, threads,
                                  stream);
  });
}

void peak_depth(Tensor out, ScalarType dtype) {
  auto* const to = static_cast<int*>(probe_memory(out, "out", 4, out));
  launch_probe(out, [&](void* stream) { return kernelyard_peak_depth(to, matrix_dtype(dtype), stream); });
}

}  // namespace
