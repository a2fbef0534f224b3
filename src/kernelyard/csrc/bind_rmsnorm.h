#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "operand.h"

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

// The distance between rows, if each row is dense and the leading dimensions fold into one.
std::optional<int64_t> row_stride(const Operand& tensor) {
  const auto sizes = tensor.sizes, strides = tensor.strides;
  if (sizes.back() > 1 && strides.back() != 1) return std::nullopt;
  int64_t stride = 0, rows = 1;
  for (int64_t dim = sizes.size() - 2; dim >= 0; rows *= sizes[dim--]) {
    if (sizes[dim] == 1) continue;
    if (rows == 1) stride = strides[dim];
    if (strides[dim] != stride * rows) return std::nullopt;
  }
  return stride;
}

// The same rules as check_arguments in ops/rmsnorm.py, which serves the other devices and tracing.
void check_rmsnorm(const Operand& input, const Operand& weight, const std::optional<Operand>& scale,
                   bool is_moe) {
  check_given(input.defined, "input");
  check_given(weight.defined, "weight");
  STD_TORCH_CHECK(input.dtype == aoti_torch_dtype_bfloat16() || input.dtype == aoti_torch_dtype_float16(),
                  "input `a` must be bfloat16 or float16, not ", input.scalar_type());
  const int64_t hidden = input.sizes.empty() ? 0 : input.sizes.back();
  STD_TORCH_CHECK(hidden >= 1 && hidden <= kMaxHidden, "input `a` must have a last dimension of 1 to ",
                  kMaxHidden, ", not ", hidden);
  STD_TORCH_CHECK(weight.dtype == input.dtype, "`weight` must have the input's dtype, ", input.scalar_type(),
                  ", not ", weight.scalar_type());
  STD_TORCH_CHECK(weight.sizes.equals({hidden}) || weight.sizes.equals({1, hidden}),
                  "`weight` must have shape [", hidden, "] or [1, ", hidden, "]");
  STD_TORCH_CHECK(weight.device == input.device, "`weight` must be on the same device as input `a`");
  if (!scale) return;
  STD_TORCH_CHECK(scale->dtype == aoti_torch_dtype_float32(), "`scale` must be float32, not ",
                  scale->scalar_type());
  STD_TORCH_CHECK(scale->numel() == 2 || (scale->numel() == 1 && !is_moe), "`scale` must have ",
                  is_moe ? "2 elements with is_moe" : "1 or 2 elements", ", not ", scale->numel());
  STD_TORCH_CHECK(scale->device == input.device || scale->device == Operand::kCpu,
                  "`scale` must be on the CPU or on the same device as input `a`");
}

// What both RMSNorm operators read, as the launchers take it. The tensors may be replaced by copies.
struct NormInputs {
  int64_t hidden, rows, stride;
  KernelyardDtype dtype;
  const float* device_scale = nullptr;
  float host_scale[2] = {1, 1};

  NormInputs(Operand& input, Operand& weight, std::optional<Operand>& scale)
      : hidden(weight.numel()),
        rows(input.numel() / hidden),
        dtype(input.dtype == aoti_torch_dtype_bfloat16() ? kKernelyardBFloat16 : kKernelyardFloat16) {
    const std::optional<int64_t> found = row_stride(input);
    if (!found) input.make_contiguous();
    stride = found.value_or(hidden);
    weight.make_contiguous();
    if (!scale) return;
    scale->make_contiguous();
    const auto* values = static_cast<const float*>(scale->data());
    if (scale->on_gpu()) {
      device_scale = values;
    } else {
      std::copy_n(values, scale->numel(), host_scale);
    }
  }
};

std::vector<StableIValue> fused_rmsnorm_with_scale(AtenTensorHandle input_handle,
                                                   AtenTensorHandle weight_handle,
                                                   std::optional<AtenTensorHandle> scale_handle, double eps,
                                                   bool is_moe, bool pdl) {
  Operand input(input_handle), weight(weight_handle);
  std::optional<Operand> scale(scale_handle);
  check_rmsnorm(input, weight, scale, is_moe);

  Operand out = input.dense_like(fp8_dtype(input.device));
  std::optional<Operand> out_float, out_second;
  if (is_moe) {
    out_float = input.dense_like(aoti_torch_dtype_float32());
    out_second = input.dense_like(out.dtype);
  }

  const NormInputs in(input, weight, scale);
  const OnDevice guard(input.device);
  check_runtime(kernelyard_rmsnorm(
      input.data(), weight.data(), in.device_scale, in.host_scale[0], in.host_scale[1], out.data_to_write(),
      is_moe ? static_cast<float*>(out_float->data_to_write()) : nullptr,
      is_moe ? out_second->data_to_write() : nullptr, in.rows, in.hidden, in.stride, eps, in.dtype, pdl,
      current_stream(input.device)));
  if (is_moe) return {out.release(), out_float->release(), out_second->release()};
  return {out.release()};
}

// The same rules as _check_written in ops/rmsnorm_quant.py.
void check_written(const char* name, const Operand& tensor, const Operand& input, int32_t dtype,
                   const char* dtype_name, int64_t width) {
  check_given(tensor.defined, name);
  STD_TORCH_CHECK(tensor.device == input.device, "`", name, "` must be on the same device as input `a`");
  STD_TORCH_CHECK(tensor.dtype == dtype, "`", name, "` must have ", dtype_name, ", not ",
                  tensor.scalar_type());
  const auto sizes = tensor.sizes, wanted = input.sizes;
  STD_TORCH_CHECK(sizes.size() == wanted.size() && sizes.back() == width &&
                      std::equal(wanted.begin(), wanted.end() - 1, sizes.begin()),
                  "`", name, "` must have the input's leading dimensions, and a last one of ", width);
  STD_TORCH_CHECK(tensor.is_contiguous(), "`", name, "` must be contiguous");
}

void rmsnorm_quant(AtenTensorHandle input_handle, AtenTensorHandle weight_handle,
                   std::optional<AtenTensorHandle> scale_handle,
                   std::optional<AtenTensorHandle> residual_handle, AtenTensorHandle out_handle,
                   std::optional<AtenTensorHandle> scales_handle, double eps, bool pdl) {
  Operand input(input_handle), weight(weight_handle), out(out_handle);
  std::optional<Operand> scale(scale_handle), residual(residual_handle), scales(scales_handle);
  STD_TORCH_CHECK(scale.has_value() != scales.has_value(), "give either `scale` or `scales`");
  STD_TORCH_CHECK(!scale || scale->numel() == 1, "`scale` must have 1 element, not ", scale->numel());
  check_rmsnorm(input, weight, scale, false);
  STD_TORCH_CHECK(input.on_gpu(), "`residual`, `out` and `scales` must be on the same device as input `a`");

  const NormInputs in(input, weight, scale);
  check_written("out", out, input, fp8_dtype(input.device), "the device's fp8 dtype", in.hidden);
  if (residual) check_written("residual", *residual, input, input.dtype, "the input's dtype", in.hidden);
  const bool per_group = scales && !scales->sizes.empty() && scales->sizes.back() != 1;
  const int scales_per_row = per_group ? (in.hidden + kGroup - 1) / kGroup : 1;
  if (scales) {
    check_written("scales", *scales, input, aoti_torch_dtype_float32(), "dtype float32", scales_per_row);
  }

  const OnDevice guard(input.device);
  check_runtime(kernelyard_rmsnorm_quant(
      input.data(), weight.data(), in.device_scale, in.host_scale[0],
      residual ? residual->data_to_write() : nullptr, out.data_to_write(),
      scales ? static_cast<float*>(scales->data_to_write()) : nullptr, scales_per_row, in.rows, in.hidden,
      in.stride, eps, in.dtype, pdl, current_stream(input.device)));
}

}  // namespace
