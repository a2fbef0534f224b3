// The operators' GPU implementations, behind PyTorch's stable ABI. kernelyard.ops declares their schemas.
#include <torch/csrc/stable/library.h>

#include "bind_advantage.h"
#include "bind_peak.h"
#include "bind_rmsnorm.h"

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
