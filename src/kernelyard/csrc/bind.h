// What every operator's binding needs. They are one translation unit, since torch's headers are slow to
// compile.
#pragma once

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>

#include "launchers.h"

// Weak, because a CPU-only torch lacks it. ROCm's torch exports the same name.
extern "C" __attribute__((weak, visibility("default"))) AOTITorchError
aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

void check_runtime(int error) { STD_TORCH_CHECK(error == 0, "kernelyard: ", kernelyard_error_string(error)); }

// The dispatcher turns None into an undefined tensor, which has neither a device nor sizes.
void check_given(bool defined, const char* name) {
  STD_TORCH_CHECK(defined, "`", name, "` must be a tensor, not None");
}

// Makes the GPU current while it lives. Torch's guard takes 0.4 µs even when there is nothing to change.
// Allocate nothing between this and the launch: torch may then switch to a device that it had deferred.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    int current;
    check_runtime(kernelyard_current_device(&current));
    if (device != current) guard_.emplace(device);
  }

 private:
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

void* current_stream(int device) {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
  return stream;
}

}  // namespace
