"""Turns the source text of a reference or a solution into a function."""

import importlib
import os
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path, PurePosixPath
from types import ModuleType

from kernelyard.builder.cache import cache_key
from kernelyard.suites.problems.compiling import compile_solution
from kernelyard.suites.problems.schema import Definition, Solution, SourceFile
from kernelyard.suites.suite import Function

PREFIX = "kernelyard_problem_"


def load_reference(definition: Definition) -> ModuleType:
    file = SourceFile(path="kernelyard_reference.py", content=definition.reference)
    return _import(_write([file], definition.reference), PurePosixPath(file.path))


def load_solution(solution: Solution, backend: str) -> Function:
    folder = _write(solution.sources, solution.model_dump())
    if solution.compiled:
        module = compile_solution(solution, folder, backend)
    else:
        module = _import(folder, solution.entry_file)
    if not hasattr(module, solution.entry_function):
        raise ValueError(f"{solution.entry_file} of {solution.name} exports no {solution.entry_function}")
    function: Function = getattr(module, solution.entry_function)
    return function


@cache
def _workspace() -> Path:
    """In a job, a cache that no other job is using."""
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR") or tempfile.mkdtemp(prefix=PREFIX))


def _write(sources: Iterable[SourceFile], identity: object) -> Path:
    """Real files, since Triton reads a kernel's source, and so that a traceback can show its lines."""
    folder = _workspace() / f"{PREFIX}{cache_key(identity)}"
    for source in sources:
        path, content = folder / source.path, (source.content or "").encode()
        if not path.is_file() or path.read_bytes() != content:  # A new time stamp would compile it again.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder


def _import(folder: Path, file: PurePosixPath) -> ModuleType:
    """Both `import helper` and `from . import helper` find this folder's, and no other solution's."""
    for name, module in list(sys.modules.items()):
        origin = getattr(module, "__dict__", {}).get("__file__") or ""
        if origin.startswith(str(_workspace() / PREFIX)) and not name.startswith(PREFIX):
            del sys.modules[name]
    sys.path.insert(0, str(folder))
    spec = ModuleSpec(folder.name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[folder.name] = module_from_spec(spec)
    return importlib.import_module(".".join([folder.name, *file.with_suffix("").parts]))
