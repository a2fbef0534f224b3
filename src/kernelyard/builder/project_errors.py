"""Words the cause of a project's failed build for its author."""

import itertools
import os
import re
from pathlib import Path

from kernelyard.builder.diagnostics import first_error, plain
from kernelyard.builder.project_gpu import ADVICE
from kernelyard.builder.project_inputs import source_files

_TELLING = re.compile(
    r"(?i)error|exception|fatal|not found|no such|\*\*\*|undefined|multiple def|cannot find|recompile with"
    r"|permission denied"
)
_PLACE = re.compile(r"(?:^|(?<=instantiated at ))[^:(]+(?=:\d+|\(\d+\))")
_ONLY_THAT_IT_FAILED = re.compile(
    r"g?make\S*: \*\*\* .* Error \d+$"
    r"|(error|ERROR): (subprocess-exited|metadata-generation-failed|failed-wheel-build|Failed building wheel)"
)
_MAKE_MOVES = re.compile(r"^\s*g?make\S*: Entering directory [`'](.*)'$", re.MULTILINE)
_MAKE_ASIDES = re.compile(r"^[ \t]*g?make\S*: (Entering|Leaving) directory .*\n?", re.MULTILINE)
_NEEDS_GPU = re.compile(
    r"no GPU was detected|no NVIDIA driver|No (CUDA|HIP) GPUs|no (CUDA|ROCm)-capable device|nvidia-smi"
    r"|rocminfo|amdgpu-arch|NVMLError"
)


def cause(output: str, tree: Path) -> str:
    """The first error, at a path in the source, or "" if no line looks like one."""
    output = plain(output)
    said = _MAKE_ASIDES.sub("", output)
    if not _TELLING.search(line := first_error(said)):
        return ""
    if _ONLY_THAT_IT_FAILED.match(line):
        line = _with_last_words(said) or line
    if "in run_setup" in output:  # Setuptools runs the file's text, without its name.
        line = re.sub("^<string>:", "setup.py:", line)
    folders = _MAKE_MOVES.findall(output.partition(line.partition(" (instantiated at ")[0])[0])
    if folders and (place := _PLACE.match(line)) and os.access(file := Path(folders[-1], place[0]), os.F_OK):
        line = os.path.normpath(file) + line[place.end() :]
    # Compilers give a path from wherever they ran, in a copy of the source that its author has never seen.
    for root in (tree.resolve(), tree):
        line = line.replace(f"{root}/", "")
    line = _PLACE.sub(lambda place: _in_source(place[0], tree), line)
    return f"{line.rstrip('.')}. {ADVICE}" if _NEEDS_GPU.search(line) else line


def _with_last_words(output: str) -> str | None:
    """Make and pip only say that a step failed. A script that gives up has said why just before."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    pairs = itertools.pairwise(lines)
    return next((f"{said} ({line})" for said, line in pairs if _ONLY_THAT_IT_FAILED.match(line)), None)


def _in_source(path: str, tree: Path) -> str:
    """The one file of the source that the path can mean, else the path."""
    # `.source` is the link through which `cpp_extension.load` compiles.
    ending = Path(re.sub(rf"^.*/\.source/|^(\.\./)+({re.escape(tree.name)}/)?", "", os.path.normpath(path)))
    files = [name for name in source_files(tree) if name.parts[-len(ending.parts) :] == ending.parts]
    matches = [ending] if ending in files else files
    return matches[0].as_posix() if len(matches) == 1 else path
