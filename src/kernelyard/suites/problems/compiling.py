"""Compiles a C++ or CUDA solution as its project does: with PyTorch's builder, or with TVM FFI's."""

import ctypes.util
import importlib
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelyard.builder import default_target
from kernelyard.builder.diagnostics import first_error
from kernelyard.builder.toolkits import find_toolkit, package_dirs
from kernelyard.errors import BuildError
from kernelyard.suites.problems.schema import CompileOptions, Solution

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_LIBRARIES = {"cublas": ["cublas", "cublasLt"], "cudnn": ["cudnn"]}


def compile_solution(solution: Solution, folder: Path, backend: str) -> Any:
    """Gives the loaded module. `folder` has the sources."""
    files = [str(folder / source.path) for source in solution.sources if source.path.endswith(_COMPILED)]
    options = solution.spec.compile_options or CompileOptions(cuda_cflags=[])
    from torch.utils import cpp_extension  # Slow to import, and most suites compile nothing.

    if backend == "cuda" and solution.needs_gpu:
        # Both builders would take /usr/local for the toolkit, given a link to nvcc in /usr/local/bin.
        home = find_toolkit("cuda").home
        os.environ["CUDA_HOME"] = cpp_extension.CUDA_HOME = str(home)
        options = _with_nvidia_libraries(solution, options, home)
    elif backend == "rocm":  # The others are nvcc's.
        portable = [flag for flag in options.cuda_cflags if flag.startswith(("-O", "-D", "-U", "-std"))]
        options = CompileOptions(cflags=options.cflags, cuda_cflags=portable)
    arguments = {
        "name": folder.name,
        "build_directory": str(folder),
        "extra_include_paths": [str(folder), *map(str, _cutlass_headers())],
        "extra_cflags": options.cflags,
        "extra_cuda_cflags": options.cuda_cflags,
        "extra_ldflags": options.ld_flags,
    }
    binding = solution.spec.binding or ("tvm-ffi" if solution.spec.language else "torch")
    try:
        if binding == "tvm-ffi":
            return _with_tvm_ffi(files, arguments, backend)
        return cpp_extension.load(sources=files, with_cuda=solution.needs_gpu, **arguments)  # type: ignore[arg-type]
    except RuntimeError as error:
        print(error)  # The compiler's whole output, for the log.
        raise BuildError(f"{solution.name}: {first_error(str(error)).replace(f'{folder}/', '')}") from None


def _with_tvm_ffi(files: list[str], arguments: dict[str, Any], backend: str) -> Any:
    if not importlib.util.find_spec("tvm_ffi"):
        raise BuildError("it is bound through TVM FFI: add the requirement apache-tvm-ffi")
    # It would ask the GPU, which a build cannot see.
    if backend == "cuda":
        codes = {arch.partition("_")[2] for arch in default_target(backend).archs}
        versions = (re.sub(r"(\d[af]?)$", r".\1", code) for code in sorted(codes))
        os.environ["TVM_FFI_CUDA_ARCH_LIST"] = " ".join(versions)
    elif backend == "rocm":
        os.environ["TVM_FFI_ROCM_ARCH_LIST"] = " ".join(default_target(backend).archs)
    kernels = [file for file in files if file.endswith(".cu")]
    others = [file for file in files if file not in kernels]
    library = importlib.import_module("tvm_ffi.cpp").build(cpp_files=others, cuda_files=kernels, **arguments)
    return importlib.import_module("tvm_ffi").load_module(library)


def _with_nvidia_libraries(solution: Solution, options: CompileOptions, home: Path) -> CompileOptions:
    """cuBLAS and cuDNN are often on a node only as the packages that PyTorch brought."""
    packages = [folder for root in package_dirs("nvidia") for folder in sorted(root.iterdir())]
    folders = [home / "lib64", *(package / "lib" for package in packages), home / "lib64/stubs"]
    # After the toolkit's own, which must match its compiler.
    headers = [f"-idirafter{package / 'include'}" for package in packages if (package / "include").is_dir()]

    def link(name: str) -> list[str]:
        for folder in folders:
            for file in sorted(folder.glob(f"lib{name}.so*")):
                at_run_time = [] if folder.name == "stubs" else [f"-Wl,-rpath,{folder}"]
                return [f"-L{folder}", f"-l:{file.name}", *at_run_time]
        installed = ctypes.util.find_library(name)
        return [f"-l:{installed}"] if installed else []

    # Both projects link the driver unasked, and flashinfer-bench cuBLAS too.
    asked = sorted(solution.languages | {name.lower() for name in solution.spec.dependencies})
    implied = ["cuda", "cublas", *(library for name in asked for library in _LIBRARIES.get(name, ()))]
    flags = []
    for flag in dict.fromkeys([*options.ld_flags, *(f"-l{name}" for name in implied)]):
        found = link(flag[2:]) if flag.startswith("-l") else []
        flags += found or ([] if flag[2:] in implied else [flag])
    return CompileOptions(
        cflags=[*options.cflags, *headers],
        cuda_cflags=[*options.cuda_cflags, *(f"-Xcompiler={flag}" for flag in headers)],
        ld_flags=flags,
    )


def _cutlass_headers() -> Iterator[Path]:
    roots = [Path(os.environ.get("CUTLASS_DIR") or "/usr/local/cutlass")]
    roots += [package / "source" for package in package_dirs("cutlass_library")]
    for root in [root for root in roots if (root / "include").is_dir()][:1]:
        yield from (root / "include", root / "tools/util/include")
