"""Links a kernel file without its host code, so that a `main` which calls cuBLAS needs no cuBLAS."""

from collections.abc import Sequence
from pathlib import Path

from kernelyard.builder.installed_torch import Backend
from kernelyard.builder.toolkits import Toolkit

_NOT_LIBRARIES = ("-lineinfo", "-lto")


def split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The compiler's and the linker's. Those have whole paths, since the library remembers them."""
    compiling, linking = [], []
    words = iter(flags)
    for flag in words:
        if flag.startswith("-L"):
            linking.append(f"-L{Path(flag[2:] or next(words, '')).absolute()}")
        elif flag.startswith("-l") and flag not in _NOT_LIBRARIES:
            linking.append(f"-l{flag[2:] or next(words, '')}")
        else:
            compiling.append(flag)
    return compiling, linking


def drop_unused_flags(backend: Backend) -> list[str]:
    """For the compiler: the linker drops only whole sections."""
    prefix = "-Xcompiler=" if backend == "cuda" else "-Xarch_host "
    return f"{prefix}-ffunction-sections {prefix}-fdata-sections".split()


def linker_flags(toolkit: Toolkit, flags: Sequence[str], exports: Path) -> list[str]:
    """Keeps what the exported functions and the initialisers reach, and fails if any of that is undefined."""
    places = [*_directories(flags), str(toolkit.home / "lib"), str(toolkit.home / "lib64")]
    options = ["--gc-sections", "--no-undefined", f"--version-script={exports}"]
    options += [f"-rpath={place}" for place in places if flags]
    if toolkit.backend == "cuda":  # nvcc would split them at spaces and commas.
        options = [f'"{option}"' for option in options]
    return [*flags, *(word for option in options for word in ("-Xlinker", option))]


def named_libraries(flags: Sequence[str]) -> set[str]:
    """The files that -l may find in the directories of -L."""
    names = [f"lib{flag[2:]}{suffix}" for flag in flags if flag.startswith("-l") for suffix in (".a", ".so")]
    return {f"{place}/{name}" for place in _directories(flags) for name in names}


def _directories(flags: Sequence[str]) -> list[str]:
    return [flag[2:] for flag in flags if flag.startswith("-L")]
