#pragma once

#include <algorithm>

#include "bind.h"

namespace {

// It checks the same rules as ops/advantage.py, which serves the other devices and tracing.
template <bool kThreadPerRow>
void compute_puff_advantage(Tensor values, Tensor rewards, Tensor dones, Tensor importance, Tensor advantages,
                            double gamma, double lam, double rho_clip, double c_clip) {
  const Tensor* const tensors[] = {&values, &rewards, &dones, &importance, &advantages};
  const char* const names[] = {"values", "rewards", "dones", "importance", "advantages"};
  for (int i = 0; i < 5; ++i) check_given(tensors[i]->defined(), names[i]);
  STD_TORCH_CHECK(values.dim() == 2, "`values` must have 2 dimensions, [rows, T], not ", values.dim());
  const int64_t rows = values.size(0), steps = values.size(1);
  const int device = values.get_device_index();
  float* data[5];
  int64_t strides[5][2];
  for (int i = 0; i < 5; ++i) {
    const Tensor& tensor = *tensors[i];
    STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float, "`", names[i], "` must be float32, not ",
                    tensor.scalar_type());
    STD_TORCH_CHECK(tensor.sizes().equals(values.sizes()), "`", names[i],
                    "` must have the shape of `values`, [", rows, ", ", steps, "]");
    STD_TORCH_CHECK(tensor.is_cuda() == values.is_cuda() && tensor.get_device_index() == device, "`",
                    names[i], "` must be on the same device as `values`");
    data[i] = static_cast<float*>(tensor.data_ptr());
    std::copy_n(tensor.strides().data(), 2, strides[i]);
  }
  if (rows == 0 || steps < 2) return;
  STD_TORCH_CHECK(strides[4][1] && (strides[4][0] || rows == 1),
                  "`advantages` must not be expanded: its elements share memory");
  for (int i = 0; i < 4; ++i) {
    STD_TORCH_CHECK(data[i] != data[4], "`advantages` must not share memory with `", names[i], "`");
  }

  const OnDevice guard(device);
  check_runtime(kernelyard_advantage(data[0], data[1], data[2], data[3], data[4], strides[0], rows, steps,
                                     gamma, lam, rho_clip, c_clip, kThreadPerRow, current_stream(device)));
}

}  // namespace
