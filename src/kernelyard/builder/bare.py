"""Builds a bare .cu or .hip file into a library that describes and launches its kernels."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelyard.builder import torch_headers
from kernelyard.builder.cache import cache_key, content_digest
from kernelyard.builder.compiler import build_library, preprocess
from kernelyard.builder.compiler_wrapper import options_in_files, record
from kernelyard.builder.declarations import Declaration, find_kernels, own_code
from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.hipify import hipify_flags
from kernelyard.builder.inputs import Inputs, Places, build_current
from kernelyard.builder.installed_torch import torch_build
from kernelyard.builder.linking import drop_unused_flags, linker_flags, named_libraries, split_flags
from kernelyard.builder.released import local_files as local_files  # Released here.
from kernelyard.builder.targets import Target
from kernelyard.builder.toolkits import Toolkit, find_toolkit
from kernelyard.builder.tracing import searched_directories
from kernelyard.errors import BuildError

_LOADER_DIR = CSRC_DIR / "loader"
_SHIM = """\
#include "{source}"
#include "{loader}/shim.h"

const kernelyard_shim::Kernel& kernelyard_shim::kernel_at(int index) {{
  static const kernelyard_shim::Kernel kernels[] = {{{kernels}}};
  return kernels[index];
}}
"""
# nvcc includes <cmath> in every file, and parses it three times. This guard leaves out its Bessel functions
# and their like, and the parts of the library that they bring in, which are a third of a small file's build.
_WITHOUT_SPECIAL_FUNCTIONS = "-D_GLIBCXX_BITS_SPECFUN_H"


@dataclass(frozen=True)
class BareBuild:
    path: Path
    kernels: dict[str, list[str]]
    """The parameters' names for each kernel, in the library's order."""


def build_bare(
    source: Path, target: Target, include_dirs: Sequence[Path], flags: Sequence[str], names: Mapping[str, str]
) -> BareBuild:
    """`names` gives Python names to C++ expressions, for kernels that a plain name does not identify."""
    if source.suffix not in (".cu", ".cuh", ".hip"):
        raise BuildError(f"{source} is not a .cu or .hip file, or a .cuh")
    if not source.is_file():
        raise BuildError(f"{source} does not exist")
    source, include_dirs = source.absolute(), [directory.absolute() for directory in include_dirs]
    toolkit = find_toolkit(target.backend)
    # Only sm_90a has wgmma, and it runs on every GPU that sm_90 runs on.
    target = replace(target, archs=tuple("sm_90a" if arch == "sm_90" else arch for arch in target.archs))
    own_flags, link_flags = split_flags(flags)
    headers = torch_headers.header_flags(target.backend)
    compile_flags = [*(f"-I{directory}" for directory in include_dirs), *own_flags, *headers]

    # By content and not by path, since every job unpacks its source somewhere new.
    files = content_digest([source, *sorted(Path(__file__).parent.glob("*.py"))])
    options = own_flags + options_in_files(own_flags)
    settings = (source.name, len(include_dirs), options, link_flags, headers, dict(names), target)
    entry, reused = build_current(
        "kernels",
        cache_key(files, settings, toolkit.fingerprint(), torch_build()),
        Places([source.parent, *include_dirs], searched_directories(options)),
        lambda directory: _build(toolkit, target, source, compile_flags, link_flags, names, directory),
    )
    record([], reused=int(reused), compiled=int(not reused))
    return BareBuild(entry / "kernels.so", json.loads((entry / "kernels.json").read_text()))


def _build(
    toolkit: Toolkit,
    target: Target,
    source: Path,
    flags: list[str],
    link_flags: list[str],
    names: Mapping[str, str],
    directory: Path,
) -> Inputs:
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        flags = [*flags, *_portability_flags(toolkit, target, source, flags, Path(scratch))]
        preprocessed = preprocess(toolkit, target, source, flags)
        code = own_code(preprocessed)
        kernels = _by_python_name(source, find_kernels(code), names)
        libraries = named_libraries(link_flags)
        if torch_headers.reads_torch(preprocessed):
            flags = [*torch_headers.compile_flags(target.backend), *flags]
            link_flags = [*link_flags, *torch_headers.link_flags()]
        elif target.backend == "cuda" and not re.search(r"\bstd\b", " ".join([code, *names.values()])):
            flags.append(_WITHOUT_SPECIAL_FUNCTIONS)

        shim = directory / "shim.cu"
        addresses = ", ".join(f"kernelyard_shim::Kernel(&::{kernel.name})" for kernel in kernels.values())
        shim.write_text(_SHIM.format(source=source, loader=_LOADER_DIR, kernels=addresses), encoding="utf-8")
        flags += drop_unused_flags(target.backend)
        link_flags = linker_flags(toolkit, link_flags, _LOADER_DIR / "exports.map")
        try:
            inputs = build_library(toolkit, target, [shim], directory / "kernels.so", flags, link_flags)
        except BuildError as error:
            if "__cudaRegisterLinkedBinary" in str(error):
                raise BuildError(
                    f"{source.name}: a kernel file gets no device link. Leave out -rdc"
                ) from None
            if "undefined reference" not in str(error):
                raise
            advice = (
                'Code that runs when the file is loaded needs it: name its library, as in flags=["-lcublas"]'
            )
            raise BuildError(f"{source.name}: {error}. {advice}") from None
    parameters = {name: kernel.parameters for name, kernel in kernels.items()}
    (directory / "kernels.json").write_text(json.dumps(parameters))
    return replace(inputs, files=inputs.files | libraries)


def _portability_flags(
    toolkit: Toolkit, target: Target, source: Path, flags: Sequence[str], scratch: Path
) -> list[str]:
    """Each vendor's compiler gets the runtime header unasked, and stand-ins for the other vendor's."""
    if source.suffix == ".hip":
        stand_ins = [f"-I{_LOADER_DIR / 'hip_on_cuda'}"] if target.backend == "cuda" else []
        return [*stand_ins, "-include", "hip/hip_runtime.h"]
    return hipify_flags(toolkit, target, source, flags, scratch) if target.backend == "rocm" else []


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
