"""Flags for a kernel file that was written as part of a PyTorch extension."""

import sysconfig

from packaging.version import Version

from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.installed_torch import Backend, torch_build, torch_dir
from kernelyard.builder.toolkits import package_dirs

# PyTorch builds extensions with these, since its own half type would otherwise have ambiguous operators.
_DEFINES = {
    "cuda": (
        *("__CUDA_NO_HALF_OPERATORS__", "__CUDA_NO_HALF_CONVERSIONS__"),
        *("__CUDA_NO_HALF2_OPERATORS__", "__CUDA_NO_BFLOAT16_CONVERSIONS__"),
    ),
    "rocm": ("__HIP_NO_HALF_OPERATORS__=1", "__HIP_NO_HALF_CONVERSIONS__=1"),
}
_LIBRARIES = ("c10", "c10_cuda", "c10_hip", "torch", "torch_cpu", "torch_cuda", "torch_hip")


def header_flags(backend: Backend) -> list[str]:
    """Where PyTorch's headers are, with Python's and those of the NVIDIA libraries that pip installed."""
    include = torch_dir() / "include"
    places = [CSRC_DIR / "loader/inert", include, include / "torch/csrc/api/include"]
    if backend == "cuda":
        places += [place for root in package_dirs("nvidia") for place in sorted(root.glob("*/include"))]
    flags = [word for place in (*places, sysconfig.get_path("include")) for word in ("-isystem", str(place))]
    # A PyTorch without CUDA has all of c10/cuda but the one header that its build would generate.
    configured = (include / "c10/cuda/impl/cuda_cmake_macros.h").exists()
    return flags if configured else [*flags, "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE"]


def reads_torch(preprocessed: str) -> bool:
    return "/torch/include/c10/" in preprocessed or "/torch/include/torch/" in preprocessed


def compile_flags(backend: Backend) -> list[str]:
    standard = ["-std=c++20"] if Version(torch_build()[0]).release >= (2, 12) else []
    return [*standard, *(f"-D{name}" for name in _DEFINES[backend])]


def link_flags() -> list[str]:
    libraries = torch_dir() / "lib"
    return [f"-L{libraries}", *(f"-l{name}" for name in _LIBRARIES if (libraries / f"lib{name}.so").exists())]
