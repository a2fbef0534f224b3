"""Right kernels from other projects, and faults planted in them, to try Kernelyard's checks on.

`attention`, `products`, `pytorch`, `liger` and `linear_attention` each have a list, `KERNELS`. They need an
NVIDIA GPU with fp8 and Triton; the last two also need `liger-kernel` and `fla-core` from PyPI.
"""
