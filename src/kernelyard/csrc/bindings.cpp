// The operators' GPU implementations, behind PyTorch's stable ABI. kernelyard.ops declares their schemas.
#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "bind.h"
#include "bind_advantage.h"
#include "bind_peak.h"

namespace {

constexpr int64_t kMaxHidden = 65536, kGroup = 128;

int32_t fp8_dtype(int device) {
  static std::array<std::atomic<int32_t>, 128> known{};  // Torch's device index is an int8.
  if (!known[device]) {
    bool fnuz;
    check_runtime(kernelyard_uses_fnuz(device, &fnuz));
    known[device] = fnuz ? aoti_torch_dtype_float8_e4m3fnuz() : aoti_torch_dtype_float8_e4m3fn();
  }
  return known[device];
}

// torch::stable::new_empty goes through the boxed dispatcher; this does not.
Tensor dense_like(const Tensor& input, int32_t dtype, int device) {
  const auto sizes = input.sizes();
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t dim = sizes.size() - 1; dim > 0; --dim) {
    strides[dim - 1] = strides[dim] * std::max<int64_t>(sizes[dim], 1);
  }
  AtenTensorHandle handle;
  TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), dtype,
                                                  aoti_torch_device_type_cuda(), device, &handle));
  return Tensor(handle);
}

// The distance between rows, if each row is dense and the leading dimensions fold into one.
std::optional<int64_t> row_stride(const Tensor& tensor) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  if (sizes.back() > 1 && strides.back() != 1) return std::nullopt;
  int64_t stride = 0, rows = 1;
  for (int64_t dim = sizes.size() - 2; dim >= 0; rows *= sizes[dim--]) {
    if (sizes[dim] == 1) continue;
    if (rows == 1) stride = strides[dim];
    if (strides[dim] != stride * rows) return std::nullopt;
  }
  return stride;
}

void make_contiguous(Tensor& tensor) {
  if (!tensor.is_contiguous()) tensor = torch::stable::contiguous(tensor);
}

// The same rules as check_arguments in ops/rmsnorm.py, which serves the other devices and tracing.
void check_rmsnorm(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& scale,
                   bool is_moe) {
  const int32_t dtype = dtype_code(input);
  STD_TORCH_CHECK(dtype == aoti_torch_dtype_bfloat16() || dtype == aoti_torch_dtype_float16(),
                  "input `a` must be bfloat16 or float16, not ", input.scalar_type());
  const int64_t hidden = input.dim() ? input.sizes().back() : 0;
  STD_TORCH_CHECK(hidden >= 1 && hidden <= kMaxHidden, "input `a` must have a last dimension of 1 to ",
                  kMaxHidden, ", not ", hidden);
  const int gpu = input.is_cuda() ? input.get_device_index() : -1;
  const auto beside_input = [&](const Tensor& other) {
    return other.is_cuda() && other.get_device_index() == gpu;
  };
  STD_TORCH_CHECK(dtype_code(weight) == dtype, "`weight` must have the input's dtype, ", input.scalar_type(),
                  ", not ", weight.scalar_type());
  const auto shape = weight.sizes();
  STD_TORCH_CHECK((shape.size() == 1 || (shape.size() == 2 && shape[0] == 1)) && shape.back() == hidden,
                  "`weight` must have shape [", hidden, "] or [1, ", hidden, "]");
  STD_TORCH_CHECK(beside_input(weight) || (input.is_cpu() && weight.is_cpu()),
                  "`weight` must be on the same device as input `a`");
  if (!scale) return;
  STD_TORCH_CHECK(dtype_code(*scale) == aoti_torch_dtype_float32(), "`scale` must be float32, not ",
                  scale->scalar_type());
  const int64_t count = scale->numel();
  STD_TORCH_CHECK(count == 2 || (count == 1 && !is_moe), "`scale` must have ",
                  is_moe ? "2 elements with is_moe" : "1 or 2 elements", ", not ", count);
  STD_TORCH_CHECK(beside_input(*scale) || scale->is_cpu(),
                  "`scale` must be on the CPU or on the same device as input `a`");
}

// What both RMSNorm operators read, as the launchers take it. The tensors may be replaced by copies.
struct NormInputs {
  int64_t hidden, rows, stride;
  KernelyardDtype dtype;
  const float* device_scale = nullptr;
  float host_scale[2] = {1, 1};

  NormInputs(Tensor& input, Tensor& weight, std::optional<Tensor>& scale)
      : hidden(weight.numel()),
        rows(input.numel() / hidden),
        dtype(dtype_code(input) == aoti_torch_dtype_bfloat16() ? kKernelyardBFloat16 : kKernelyardFloat16) {
    const std::optional<int64_t> found = row_stride(input);
    if (!found) make_contiguous(input);
    stride = found.value_or(hidden);
    make_contiguous(weight);
    if (!scale) return;
    make_contiguous(*scale);
    const auto* values = static_cast<const float*>(scale->const_data_ptr());
    if (scale->is_cpu()) {
      std::copy_n(values, scale->numel(), host_scale);
    } else {
      device_scale = values;
    }
  }
};

std::vector<Tensor> fused_rmsnorm_with_scale(Tensor input, Tensor weight, std::optional<Tensor> scale,
                                             double eps, bool is_moe, bool pdl) {
  check_rmsnorm(input, weight, scale, is_moe);
  const int device = input.get_device_index();
  const torch::stable::accelerator::DeviceGuard guard(device);

  std::vector<Tensor> outputs;
  outputs.push_back(dense_like(input, fp8_dtype(device), device));
  if (is_moe) {
    outputs.push_back(dense_like(input, aoti_torch_dtype_float32(), device));
    outputs.push_back(dense_like(input, fp8_dtype(device), device));
  }

  const NormInputs in(input, weight, scale);
  check_runtime(kernelyard_rmsnorm(
      input.const_data_ptr(), weight.const_data_ptr(), in.device_scale, in.host_scale[0], in.host_scale[1],
      outputs[0].data_ptr(), is_moe ? static_cast<float*>(outputs[1].data_ptr()) : nullptr,
      is_moe ? outputs[2].data_ptr() : nullptr, in.rows, in.hidden, in.stride, eps, in.dtype, pdl,
      current_stream(device)));
  return outputs;
}

// The same rules as _check_written in ops/rmsnorm_quant.py.
void check_written(const char* name, const Tensor& tensor, const Tensor& input, int32_t dtype,
                   const char* dtype_name, int64_t width) {
  STD_TORCH_CHECK(tensor.is_cuda() && tensor.get_device_index() == input.get_device_index(), "`", name,
                  "` must be on the same device as input `a`");
  STD_TORCH_CHECK(dtype_code(tensor) == dtype, "`", name, "` must have ", dtype_name, ", not ",
                  tensor.scalar_type());
  const auto sizes = tensor.sizes(), wanted = input.sizes();
  STD_TORCH_CHECK(sizes.size() == wanted.size() && sizes.back() == width &&
                      std::equal(wanted.begin(), wanted.end() - 1, sizes.begin()),
                  "`", name, "` must have the input's leading dimensions, and a last one of ", width);
  STD_TORCH_CHECK(tensor.is_contiguous(), "`", name, "` must be contiguous");
}

void rmsnorm_quant(Tensor input, Tensor weight, std::optional<Tensor> scale, std::optional<Tensor> residual,
                   Tensor out, std::optional<Tensor> scales, double eps, bool pdl) {
  STD_TORCH_CHECK(scale.has_value() != scales.has_value(), "give either `scale` or `scales`");
  STD_TORCH_CHECK(!scale || scale->numel() == 1, "`scale` must have 1 element, not ", scale->numel());
  check_rmsnorm(input, weight, scale, false);
  STD_TORCH_CHECK(input.is_cuda(), "`residual`, `out` and `scales` must be on the same device as input `a`");
  const int device = input.get_device_index();
  const torch::stable::accelerator::DeviceGuard guard(device);

  const NormInputs in(input, weight, scale);
  check_written("out", out, input, fp8_dtype(device), "the device's fp8 dtype", in.hidden);
  if (residual) check_written("residual", *residual, input, dtype_code(input), "the input's dtype", in.hidden);
  const bool per_group = scales && scales->dim() && scales->sizes().back() != 1;
  const int scales_per_row = per_group ? (in.hidden + kGroup - 1) / kGroup : 1;
  if (scales) {
    check_written("scales", *scales, input, aoti_torch_dtype_float32(), "dtype float32", scales_per_row);
  }

  check_runtime(kernelyard_rmsnorm_quant(
      input.const_data_ptr(), weight.const_data_ptr(), in.device_scale, in.host_scale[0],
      residual ? residual->data_ptr() : nullptr, out.data_ptr(),
      scales ? static_cast<float*>(scales->data_ptr()) : nullptr, scales_per_row, in.rows, in.hidden,
      in.stride, eps, in.dtype, pdl, current_stream(device)));
}

}  // namespace

// ROCm tensors dispatch under the CUDA key too. The builder reads the operators' names from these lines.
STABLE_TORCH_LIBRARY_IMPL(kernelyard, CUDA, library) {
  library.impl("fused_rmsnorm_with_scale", TORCH_BOX(&fused_rmsnorm_with_scale));
  library.impl("rmsnorm_quant", TORCH_BOX(&rmsnorm_quant));
  library.impl("compute_puff_advantage", TORCH_BOX(&compute_puff_advantage<false>));
  library.impl("_advantage_thread_per_row", TORCH_BOX(&compute_puff_advantage<true>));
  library.impl("_peak_copy", TORCH_BOX(&peak_copy));
  library.impl("_peak_launch", TORCH_BOX(&peak_launch));
  library.impl("_peak_matrix", TORCH_BOX(&peak_matrix));
  library.impl("_peak_depth", TORCH_BOX(&peak_depth));
}
