"""Guesses from a job's code whether it calls `kernelyard.ops`. Running it to see would take the GPU."""

import os
import re
from pathlib import Path

from kernelyard.builder.project_inputs import source_files

_OPERATORS = re.compile(rb"(?<!torch\.)\bops\b|ops\.kernelyard")
_CODE_SUFFIXES = (".py", ".sh", ".ipynb")


def may_call_operators(tree: Path, command: str = "") -> bool:
    paths = (tree / name for name in source_files(tree) if name.suffix in _CODE_SUFFIXES)
    files = (path for path in paths if path.is_file() and not path.is_symlink())
    return _names_them(os.fsencode(command)) or any(_names_them(file.read_bytes()) for file in files)


def _names_them(code: bytes) -> bool:
    return b"kernelyard" in code and bool(_OPERATORS.search(code))
