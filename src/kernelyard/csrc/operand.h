// A tensor whose properties are read once. torch::stable::Tensor allocates when it is made, and calls into
// torch for every question, which shows in the host's time for a short kernel.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "bind.h"

namespace {

class Operand {
 public:
  static constexpr int kCpu = -1, kOtherDevice = -2;

  bool defined;
  int32_t dtype = 0;
  int32_t device = kOtherDevice;  // A GPU's index, or one of the above.
  torch::headeronly::IntHeaderOnlyArrayRef sizes, strides;

  // Takes over the reference, as an operator must with its arguments.
  explicit Operand(AtenTensorHandle handle) : handle_(handle) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_is_defined(handle, &defined));
    if (!defined) return;  // Throwing here would leak the arguments that have no owner yet.
    int32_t type;
    int64_t dims, *size_data, *stride_data;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(handle, &dtype));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_type(handle, &type));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_device_index(handle, &device));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_dim(handle, &dims));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_sizes(handle, &size_data));
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_strides(handle, &stride_data));
    if (type != aoti_torch_device_type_cuda()) {
      device = type == aoti_torch_device_type_cpu() ? kCpu : kOtherDevice;
    }
    sizes = {size_data, size_t(dims)};
    strides = {stride_data, size_t(dims)};
  }

  bool on_gpu() const { return device >= 0; }
  ScalarType scalar_type() const { return as_tensor().scalar_type(); }

  int64_t numel() const {
    int64_t count = 1;
    for (const int64_t size : sizes) count *= size;
    return count;
  }

  bool is_contiguous() const {
    bool contiguous;
    TORCH_ERROR_CODE_CHECK(aoti_torch_is_contiguous(handle_.get(), &contiguous));
    return contiguous;
  }

  void make_contiguous() {
    if (!is_contiguous()) *this = Operand(another_reference(torch::stable::contiguous(as_tensor()).get()));
  }

  // Unlike data_to_write, it leaves a copy-on-write tensor shared.
  const void* data() const {
    const void* pointer;
    TORCH_ERROR_CODE_CHECK(torch_get_const_data_ptr(handle_.get(), &pointer));
    return pointer;
  }

  void* data_to_write() const {
    void* pointer;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_data_ptr(handle_.get(), &pointer));
    return pointer;
  }

  // Passes the reference on, as a result.
  StableIValue release() { return reinterpret_cast<StableIValue>(handle_.release()); }

  // torch::stable::new_empty goes through the boxed dispatcher; this does not.
  Operand dense_like(int32_t wanted_dtype) const {
    std::vector<int64_t> dense(sizes.size(), 1);
    for (size_t dim = sizes.size() - 1; dim > 0; --dim) {
      dense[dim - 1] = dense[dim] * std::max<int64_t>(sizes[dim], 1);
    }
    AtenTensorHandle handle;
    TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(sizes.size(), sizes.data(), dense.data(), wanted_dtype,
                                                    aoti_torch_device_type_cuda(), device, &handle));
    return Operand(handle);
  }

 private:
  struct Delete {
    void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
  };
  std::unique_ptr<AtenTensorOpaque, Delete> handle_;

  static AtenTensorHandle another_reference(AtenTensorHandle handle) {
    TORCH_ERROR_CODE_CHECK(aoti_torch_new_tensor_handle(handle, &handle));
    return handle;
  }

  Tensor as_tensor() const { return Tensor(another_reference(handle_.get())); }
};

}  // namespace
