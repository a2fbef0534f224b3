// As torch/library.h here, for the stable ABI.
#pragma once

#include_next <torch/csrc/stable/library.h>

#define KY_STABLE_NEVER_CALLED(m) \
  [[maybe_unused]] static void C10_CONCATENATE(ky_operators_, C10_UID)(torch::stable::detail::StableLibrary & m)
#undef STABLE_TORCH_LIBRARY
#undef STABLE_TORCH_LIBRARY_FRAGMENT
#undef STABLE_TORCH_LIBRARY_IMPL
#define STABLE_TORCH_LIBRARY(space, m) KY_STABLE_NEVER_CALLED(m)
#define STABLE_TORCH_LIBRARY_FRAGMENT(space, m) KY_STABLE_NEVER_CALLED(m)
#define STABLE_TORCH_LIBRARY_IMPL(space, key, m) KY_STABLE_NEVER_CALLED(m)
