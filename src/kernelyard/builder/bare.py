"""Builds a bare .cu or .hip file into a library that describes and launches its kernels."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelyard.builder.cache import build_once, cache_entry, cache_key, content_digest
from kernelyard.builder.compiler import FLAGS, HIP_FLAGS, build_library, preprocess
from kernelyard.builder.declarations import Declaration, find_kernels
from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.targets import Target
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.errors import BuildError

_LOADER_DIR = CSRC_DIR / "loader"
_INCLUDE = re.compile(
    rb'#[ \t]*include[ \t]*(?:["<]([^">\n]+)|[A-Za-z_]\w*[ \t]*(?:\(|/|\r?$))', re.MULTILINE
)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".cu", ".hip")
_SHIM = """\
#include "{source}"
#include "{loader}/shim.h"

const kernelyard_shim::Kernel& kernelyard_shim::kernel_at(int index) {{
  static const kernelyard_shim::Kernel kernels[] = {{{kernels}}};
  return kernels[index];
}}
"""


@dataclass(frozen=True)
class BareBuild:
    path: Path
    kernels: dict[str, list[str]]
    """The parameters' names for each kernel, in the library's order."""


def build_bare(
    source: Path, target: Target, include_dirs: Sequence[Path], flags: Sequence[str], names: Mapping[str, str]
) -> BareBuild:
    """`names` gives Python names to C++ expressions, for kernels that a plain name does not identify."""
    if source.suffix not in (".cu", ".hip"):
        raise BuildError(f"{source} is not a .cu or .hip file")
    if not source.is_file():
        raise BuildError(f"{source} does not exist")
    for flag in flags:
        if flag.startswith(("-I", "-isystem", "-iquote", "-include", "--include", "--pre-include")):
            raise BuildError(
                f"{flag}: pass headers' directories as include_dirs, so that edits cause a rebuild"
            )
    toolkit = find_toolkit(target.backend)
    files = local_files(source, include_dirs)
    compile_flags = [*_portability_flags(source, target), *(f"-I{path}" for path in include_dirs), *flags]

    def build(directory: Path) -> None:
        declared = find_kernels(preprocess(toolkit, target, source, compile_flags), files)
        kernels = _by_python_name(source, declared, names)
        shim = directory / "shim.cu"
        addresses = ", ".join(f"kernelyard_shim::Kernel(&::{kernel.name})" for kernel in kernels.values())
        shim.write_text(_SHIM.format(source=source, loader=_LOADER_DIR, kernels=addresses), encoding="utf-8")
        build_library(toolkit, target, [shim], directory / "kernels.so", compile_flags)
        parameters = {name: kernel.parameters for name, kernel in kernels.items()}
        (directory / "kernels.json").write_text(json.dumps(parameters))

    # By content and not by path, since every job unpacks its source somewhere new.
    ours = [*sorted(_LOADER_DIR.rglob("*.h")), Path(__file__), Path(__file__).with_name("declarations.py")]
    settings = (source.suffix, flags, dict(names), FLAGS, HIP_FLAGS, target, toolkit.fingerprint())
    entry = cache_entry("kernels", cache_key(content_digest([*files, *ours]), settings))
    build_once(entry, build)
    return BareBuild(entry / "kernels.so", json.loads((entry / "kernels.json").read_text()))


def local_files(source: Path, include_dirs: Sequence[Path]) -> list[Path]:
    """The source, and every header that it may include from beside itself or from `include_dirs`."""
    files = [source.resolve()]
    for file in files:  # It grows as headers are found.
        places = [source.parent, file.parent, *include_dirs]
        for name in _INCLUDE.findall(file.read_bytes()):
            if name:
                found = [place / name.decode(errors="replace") for place in places]
            else:  # A macro names the header, so it could be any.
                found = [path for place in places for path in sorted(place.rglob("*"))]
                found = [path for path in found if path.suffix in _HEADER_SUFFIXES]
            headers = dict.fromkeys(path.resolve() for path in found if path.is_file())
            files += [header for header in headers if header not in files]
    return files


def _portability_flags(source: Path, target: Target) -> list[str]:
    """Each vendor's compiler gets the runtime header unasked, and stand-ins for the other vendor's."""
    if source.suffix == ".hip":
        stand_ins = [f"-I{_LOADER_DIR / 'hip_on_cuda'}"] if target.backend == "cuda" else []
        return [*stand_ins, "-include", "hip/hip_runtime.h"]
    if target.backend == "rocm":
        return [f"-I{_LOADER_DIR / 'cuda_on_rocm'}", "-include", "cuda_runtime.h"]
    return []


def _by_python_name(
    source: Path, declared: list[Declaration], names: Mapping[str, str]
) -> dict[str, Declaration]:
    def last_part(name: str) -> str:
        return name.partition("<")[0].rpartition("::")[2].strip()

    uses = Counter(last_part(kernel.name) for kernel in declared)
    kernels = {
        last_part(kernel.name): kernel
        for kernel in declared
        if not kernel.is_template and uses[last_part(kernel.name)] == 1
    }
    for name, expression in names.items():
        matches = [kernel for kernel in declared if last_part(kernel.name) == last_part(expression)]
        if not matches:
            raise BuildError(f"{source} defines no __global__ function {expression}")
        exact = (kernel for kernel in matches if kernel.name == expression.partition("<")[0])
        kernels[name] = replace(next(exact, matches[0]), name=expression.removeprefix("::"))
    if not kernels:
        advice = ' that a plain name identifies. Name a template\'s instance: names={"f32": "f<float>"}'
        raise BuildError(f"{source} defines no __global__ function{advice if declared else ''}")
    return kernels
