"""A search for a source's headers, which release 0.1.0 offered. Builds ask the compiler instead."""

import re
from collections.abc import Sequence
from pathlib import Path

_INCLUDE = re.compile(
    rb'#[ \t]*include[ \t]*(?:["<]([^">\n]+)|[A-Za-z_]\w*[ \t]*(?:\(|/|\r?$))', re.MULTILINE
)
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".cuh", ".inc", ".inl", ".cu", ".hip")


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
            files += dict.fromkeys(
                path.resolve() for path in found if path.is_file() and path.resolve() not in files
            )
    return files
