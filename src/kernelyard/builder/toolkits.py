"""Finds the vendors' compilers where PyTorch would."""

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelyard.builder.cache import cache_key
from kernelyard.builder.inputs import tool_stamp
from kernelyard.builder.installed_torch import Backend
from kernelyard.errors import BuildError

_HOME_VARIABLES = {"cuda": ("CUDA_HOME", "CUDA_PATH"), "rocm": ("ROCM_HOME", "ROCM_PATH")}
_COMPILERS = {"cuda": ("bin/nvcc",), "rocm": ("llvm/bin/clang++", "lib/llvm/bin/clang++", "bin/hipcc")}
_ROCM_VERSION_FILES = (".info/version", "share/hip/version", "include/hip/hip_version.h")
BUILD_VARIABLES = (
    *("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CUDAFE_FLAGS", "PTXAS_FLAGS"),
    *("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"),
)
"""Those that change what the compilers do."""


@dataclass(frozen=True)
class Toolkit:
    backend: Backend
    home: Path
    compiler: Path

    def version(self) -> str:
        """Major and minor, such as 13.0."""
        return self._cuda_version() if self.backend == "cuda" else self._rocm_version()

    def fingerprint(self) -> str:
        """Changes when the compilers do. It runs none of them, since every cache hit pays for it."""
        programs = [str(self.compiler), "gcc", "g++", os.environ.get("NVCC_CCBIN", "gcc")]
        variables = [os.environ.get(variable) for variable in BUILD_VARIABLES]
        return cache_key(self.compiler.resolve(), list(map(tool_stamp, programs)), variables)

    def _cuda_version(self) -> str:
        output = subprocess.run([self.compiler, "--version"], capture_output=True, text=True).stdout
        if found := re.search(r"release (\d+\.\d+)", output):
            return found[1]
        raise BuildError(f"cannot read CUDA's version: `{self.compiler} --version` names no release")

    def _rocm_version(self) -> str:
        files = [self.home / name for name in _ROCM_VERSION_FILES]
        for file in filter(Path.is_file, files):
            text = file.read_text(errors="replace")
            found = re.match(r"\s*(\d+)\.(\d+)", text) or re.search(r"MAJOR\W+(\d+)\D+MINOR\W+(\d+)", text)
            if found:
                return f"{found[1]}.{found[2]}"
        raise BuildError(f"cannot read ROCm's version: looked for it in {', '.join(map(str, files))}")


def find_toolkit(backend: Backend) -> Toolkit:
    """The toolkit that a variable names, else the first in the usual places."""
    variable = next((name for name in _HOME_VARIABLES[backend] if os.environ.get(name)), None)
    homes = [Path(os.environ[variable]).expanduser().absolute()] if variable else _usual_homes(backend)
    candidates = [Toolkit(backend, home, home / name) for home in homes for name in _COMPILERS[backend]]
    for toolkit in candidates:
        if os.access(toolkit.compiler, os.X_OK):
            return toolkit
    looked_for = ", ".join(str(toolkit.compiler) for toolkit in candidates)
    usual = _HOME_VARIABLES[backend][0]
    advice = f"Correct {variable}" if variable else f"Install the toolkit, or set {usual}"
    raise BuildError(f"no {backend} compiler: looked for {looked_for}. {advice}.")


def find_sycl_home() -> Path | None:
    if home := os.environ.get("SYCL_HOME"):
        return Path(home)
    return next(iter(_home_on_path("icpx")), None)


def _usual_homes(backend: Backend) -> list[Path]:
    if backend == "rocm":
        return [*package_dirs("_rocm_sdk_core"), *_home_on_path("hipcc"), Path("/opt/rocm")]
    from_pip = [home for root in package_dirs("nvidia") for home in sorted(root.glob("cu[0-9]*"))]
    return [*_home_on_path("nvcc"), Path("/usr/local/cuda"), *from_pip]


def _home_on_path(program: str) -> list[Path]:
    found = shutil.which(program)
    if not found:
        return []
    # Follow a link into the toolkit, but not one to a wrapper such as ccache.
    real = Path(found).resolve()
    return [(real if real.name == program else Path(found)).parent.parent]


def package_dirs(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(location) for location in (spec and spec.submodule_search_locations) or ()]
