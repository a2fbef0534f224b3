// What every operator's binding needs. They are one translation unit, since torch's headers are slow to
// compile.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/tensor.h>

#include "launchers.h"

// Weak, because a CPU-only torch lacks it. ROCm's torch exports the same name.
extern "C" __attribute__((weak, visibility("default"))) AOTITorchError
aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

void check_runtime(int error) { STD_TORCH_CHECK(error == 0, "kernelyard: ", kernelyard_error_string(error)); }

// Tensor::scalar_type asks torch for each dtype's code in turn, which shows in the time of a call.
int32_t dtype_code(const Tensor& tensor) {
  int32_t code;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &code));
  return code;
}

void* current_stream(int device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

}  // namespace
