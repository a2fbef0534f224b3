"""Build GPU kernels for ROCm and CUDA, check them, and time them on an idle GPU."""

from kernelyard import moved  # noqa: F401
from kernelyard.kernels import load_kernels
from kernelyard.suites.suite import Skip, Suite
from kernelyard.worker.checks import assert_close

__all__ = ["Skip", "Suite", "assert_close", "load_kernels"]
