// Loading a file's kernels must not register its operators: PyTorch aborts if a name is registered twice, as
// it would be by the project's own extension, or by the file's next version.
#pragma once

#include_next <torch/library.h>

#define KY_NEVER_CALLED(m) [[maybe_unused]] static void C10_CONCATENATE(ky_operators_, C10_UID)(torch::Library & m)
#undef TORCH_LIBRARY
#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY(space, m) KY_NEVER_CALLED(m)
#define TORCH_LIBRARY_FRAGMENT(space, m) KY_NEVER_CALLED(m)
#define TORCH_LIBRARY_IMPL(space, key, m) KY_NEVER_CALLED(m)
