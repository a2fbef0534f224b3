"""Words the cause of a project's failed build for its author."""

import os
import re
from pathlib import Path

from kernelyard.builder.diagnostics import first_error
from kernelyard.builder.project_gpu import ADVICE
from kernelyard.builder.project_inputs import source_files

_TELLING = re.compile(
    r"(?i)error|exception|fatal|not found|no such|\*\*\*|undefined|multiple def|cannot find"
)
_PLACE = re.compile(r"(?:^|(?<=instantiated at ))[^:(]+(?=:\d+|\(\d+\))")
_NEEDS_GPU = re.compile(
    r"no GPU was detected|no NVIDIA driver|No (CUDA|HIP) GPUs|no (CUDA|ROCm)-capable device|nvidia-smi"
    r"|rocminfo|amdgpu-arch|NVMLError"
)


def cause(output: str, tree: Path) -> str:
    """The first error, at a path in the source, or "" if no line looks like one."""
    if not _TELLING.search(line := first_error(output)):
        return ""
    # Compilers give a path from wherever they ran, in a copy of the source that its author has never seen.
    for root in (tree.resolve(), tree):
        line = line.replace(f"{root}/", "")
    line = _PLACE.sub(lambda place: _in_source(place[0], tree), line)
    return f"{line.rstrip('.')}. {ADVICE}" if _NEEDS_GPU.search(line) else line


def _in_source(path: str, tree: Path) -> str:
    """The one file of the source that the path can mean, else the path."""
    # `.source` is the link through which `cpp_extension.load` compiles.
    ending = Path(re.sub(rf"^.*/\.source/|^(\.\./)+({re.escape(tree.name)}/)?", "", os.path.normpath(path)))
    files = [name for name in source_files(tree) if name.parts[-len(ending.parts) :] == ending.parts]
    matches = [ending] if ending in files else files
    return matches[0].as_posix() if len(matches) == 1 else path
