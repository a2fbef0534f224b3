"""Scripts that take the compilers' places in a user's build, and send each command to `compiler_wrapper`."""

import os
import secrets
import shlex
import shutil
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil

from kernelyard.builder import compiler_wrapper
from kernelyard.builder.cache import cache_key
from kernelyard.builder.installed_torch import torch_build
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.errors import BuildError
from kernelyard.settings import Settings

LAUNCHER = "kernelyard-compile"
COMPILER_MIB = 4096
"""The memory that one compiler is expected to need."""

_HOST_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++")
_GPU_COMPILERS = {"cuda": "nvcc", "rocm": "hipcc"}


def parallel_jobs() -> int:
    """How many compilers this node has the cores and the memory for."""
    limits = [Settings().memory_limit_mib, psutil.virtual_memory().total >> 20]
    with suppress(OSError, ValueError):  # A container's limit. It reads "max" if there is none.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) >> 20)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, min(limits) // COMPILER_MIB))


def compilers(cwd: Path) -> dict[str, str]:
    """The compilers that a build may ask for, by the name of each one's stand-in."""
    pythons = [_first_word(sysconfig.get_config_var(variable) or "cc") for variable in ("CC", "CXX")]
    names = [*_HOST_COMPILERS, *_GPU_COMPILERS.values(), "ccache", *pythons]
    found = {name: _find(name, cwd) for name in names if "/" not in name}
    for variable in ("CC", "CXX"):
        if chosen := _first_word(os.environ.get(variable, "")):
            found[_stand_in_name(variable, chosen)] = _find(chosen, cwd)
    return {name: path for name, path in found.items() if path}


def wrap_build(base: Path, cwd: Path) -> dict[str, str]:
    """Makes stand-ins for every compiler. Gives the variables under which a build in `base` uses them."""
    if os.name != "posix":
        return {}
    tools, found = base / ".tools", compilers(cwd)
    variables = _wrap_for_torch(base)
    path = variables["PATH"].split(os.pathsep)
    for name, real in found.items():
        if name in _GPU_COMPILERS.values():
            place = [Path(folder) for folder in path].index(Path(real).parent)
            path.insert(place, str(_mirror_toolkit(tools / name, Path(real))))
        else:
            _write_stand_in(tools / "bin" / name, real)
    # Many a Makefile calls $(CUDA_HOME)/bin/nvcc, and so does PyTorch when it is told not to use Ninja.
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        nvcc = Path(os.environ.get(variable, ""), "bin/nvcc")
        if nvcc.is_absolute() and nvcc.is_file() and not nvcc.is_symlink():
            variables[variable] = str(_mirror_toolkit(tools / variable.lower(), nvcc).parent)
    for variable in ("CC", "CXX"):
        chosen = _first_word(value := os.environ.get(variable, ""))
        if (name := _stand_in_name(variable, chosen)) in found:
            variables[variable] = value.replace(chosen, name, 1)
    jobs = variables["MAX_JOBS"]
    # CMake keeps its generator, as a build may go on to run `make` itself.
    defaults = {"CMAKE_BUILD_PARALLEL_LEVEL": jobs, "MAKEFLAGS": f"-j{jobs}"}
    defaults |= {f"CMAKE_{language}_COMPILER_LAUNCHER": LAUNCHER for language in ("C", "CXX", "CUDA", "HIP")}
    return variables | _unless_set(defaults) | {"PATH": os.pathsep.join(path)}


def wrap_extension_loads() -> None:
    """Has `torch.utils.cpp_extension.load` use ccache, in this worker and the processes that it starts."""
    folder, linked = os.environ.get("TORCH_EXTENSIONS_DIR"), os.environ.get("KERNELYARD_SOURCE_DIR")
    if os.name != "posix" or not (folder and linked) or "KERNELYARD_BUILD_BASE" in os.environ:
        return
    base = Path(folder)
    # Each job has its source at a new path. Through this link, the compiler sees it at the same one.
    _point(base / ".source", linked)
    variables = _wrap_for_torch(base)
    chosen = _first_word(value := os.environ.get("CXX") or "c++")
    if real := _find(chosen, Path.cwd()):
        name = f"{Path(real).resolve().name}-{cache_key(compiler_wrapper.identity(real))[:8]}"
        _write_stand_in(base / ".tools/bin" / name, real)
        variables["CXX"] = value.replace(chosen, name, 1)
    os.environ.update(variables)


def _wrap_for_torch(base: Path) -> dict[str, str]:
    """Ninja compiles again when a command changes, so the names that it sees change with the compilers."""
    tools = base / ".tools/bin"
    _write_stand_in(tools / LAUNCHER, None)
    defaults = {"MAX_JOBS": str(parallel_jobs())}
    backend = torch_build()[1] or "cuda"
    with suppress(BuildError):
        toolkit = find_toolkit(backend)
        launcher = f"{LAUNCHER}-{toolkit.fingerprint()[:8]}"
        _write_stand_in(tools / launcher, None)
        # Ninja hands this to a shell, so a build that chooses its own toolkit gets that one.
        home = f"$${{{backend.upper()}_HOME:-{toolkit.home}}}"
        defaults["PYTORCH_NVCC"] = f'{launcher} "{home}/bin/{_GPU_COMPILERS[backend]}"'
    return _unless_set(defaults) | {
        "PATH": os.pathsep.join([str(tools), *os.get_exec_path(), sysconfig.get_path("scripts")]),
        "KERNELYARD_BUILD_BASE": str(base.resolve()),
        "KERNELYARD_CACHE_DIR": str(Settings().cache_dir),
        "TORCH_NO_COMPILER_WRAPPER": "1",  # Else torch puts a plain ccache in front.
    }


def _unless_set(defaults: dict[str, str]) -> dict[str, str]:
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def _first_word(command: str) -> str:
    return next(iter(command.split()), "")


def _stand_in_name(variable: str, program: str) -> str:
    """A compiler that is given by its path must not hide the one of the same name on PATH."""
    return f"{Path(program).name}-{variable.lower()}" if "/" in program else program


def _find(program: str, cwd: Path) -> str | None:
    """Passes over the links that some systems put on PATH to make ccache pose as each compiler."""
    if "/" in program:
        return shutil.which(cwd / program) and str(cwd / program)
    for folder in filter(os.path.isabs, os.get_exec_path()):
        found = shutil.which(program, path=folder)
        if found and (program == "ccache" or Path(found).resolve().name != "ccache"):
            return found
    return None


def _mirror_toolkit(mirror: Path, compiler: Path) -> Path:
    """Builds find a toolkit from where its compiler is on PATH, so the stand-in gets one around it."""
    resolved = compiler.resolve()
    programs = resolved.parent if resolved.name == compiler.name else compiler.parent
    (mirror / "bin").mkdir(parents=True)
    for folder, originals in ((mirror, programs.parent), (mirror / "bin", programs)):
        for original in originals.iterdir():
            if original.name not in ("bin", compiler.name):
                (folder / original.name).symlink_to(original)
    _write_stand_in(mirror / "bin" / compiler.name, str(programs / compiler.name))
    return mirror / "bin"


def _write_stand_in(script: Path, real: str | None) -> None:
    """With no compiler of its own, it takes one as its first argument."""
    command = f'{shlex.quote(real)} "$@"' if real else '"$@"'
    wrapper = shlex.join([sys.executable, "-I", "-S", compiler_wrapper.__file__])
    script.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(script)
    draft.write_text(
        f'#!/bin/sh\n[ -z "$KERNELYARD_COMPILING" ] || exec {command}\nexec {wrapper} {command}\n'
    )
    draft.chmod(0o755)
    draft.replace(script)
    if real:
        _point(script.with_name(script.name + compiler_wrapper.REAL_SUFFIX), real)


def _point(link: Path, target: str) -> None:
    draft = _draft_of(link)
    draft.symlink_to(target)
    draft.replace(link)


def _draft_of(path: Path) -> Path:
    """Workers of one version may start together, so each puts its files in place whole."""
    return path.with_name(f".draft-{secrets.token_hex(8)}")
