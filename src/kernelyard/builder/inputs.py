"""Keeps a build for as long as the files that the compiler read, and the programs that ran, are the same."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from kernelyard.builder.cache import build_once, cache_entry, cache_key, reuse
from kernelyard.builder.compiler_wrapper import HAS_INCLUDE

_RECORD = "inputs.json"
_NAME_DEPTH = 5
"""The most parts that the name in an #include is taken to have."""
_SCRIPT_BYTES = 1 << 16


@dataclass(frozen=True)
class Inputs:
    files: frozenset[str]
    """As the compiler spelled them."""
    tools: frozenset[str]
    """The compiler's own programs and libraries. A bare name is looked up on PATH."""


@dataclass(frozen=True)
class Places:
    """Where a build looks for headers, besides the system's directories."""

    roots: Sequence[Path]
    """Those that may move between builds, since every job unpacks its source somewhere new."""
    fixed: Sequence[str] = ()


def build_current(kind: str, key: str, places: Places, build: Callable[[Path], Inputs]) -> tuple[Path, bool]:
    """The entry for the key whose inputs are unchanged, and whether it was there already.

    A key has an entry for each state of its headers, so a change and its baseline are both kept.
    """
    stem = cache_entry(kind, key)

    def find() -> Path | None:
        entries = sorted(stem.parent.glob(f"{key}-*/"), key=_last_use, reverse=True)
        return next((entry for entry in entries if is_current(entry, places) and reuse(entry)), None)

    def build_and_record(directory: Path) -> None:
        started = directory.stat().st_ctime_ns
        _record(directory, build(directory), places, started)

    if found := find():
        return found, True
    stem.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{stem}.lock"):
        if found := find():
            return found, True
        # Never a path that was used before: a process that has loaded a library does not read it again.
        entry = cache_entry(kind, f"{key}-{secrets.token_hex(4)}")
        build_once(entry, build_and_record)
    return entry, False


def is_current(entry: Path, places: Places) -> bool:
    try:
        record = json.loads((entry / _RECORD).read_text())
    except (OSError, ValueError):
        return False
    return bool(record["digest"] == _digest(record["files"], record["tools"], places))


def tool_stamp(name: str) -> object:
    """Changes when the program does, without reading a hundred megabytes."""
    path = name if "/" in name else shutil.which(name) or ""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    # An image's layers keep only whole seconds.
    return _content(path) if status.st_size < _SCRIPT_BYTES else (status.st_size, int(status.st_mtime))


def _record(entry: Path, inputs: Inputs, places: Places, started_ns: int) -> None:
    read = sorted(file for file in inputs.files if not file.startswith(f"{entry}/"))
    files, tools = [_relative(file, places.roots) for file in read], sorted(inputs.tools)
    digest = _digest(files, tools, places)
    # Nobody knows which version the compiler saw of a file that was saved meanwhile.
    if not any(Path(file).stat().st_ctime_ns > started_ns for file in read if Path(file).exists()):
        (entry / _RECORD).write_text(json.dumps({"files": files, "tools": tools, "digest": digest}))


def _relative(file: str, roots: Sequence[Path]) -> tuple[int | None, str]:
    """Which root holds the file, if any, and the path from there."""
    holders = [index for index, root in enumerate(roots) if file.startswith(f"{root}/")]
    if not holders:
        return None, file
    # An include directory inside the source's folder may be named elsewhere by the next caller.
    index = max(holders, key=lambda index: len(str(roots[index])))
    return index, file.removeprefix(f"{roots[index]}/")


def _digest(files: Sequence[tuple[int | None, str]], tools: Sequence[str], places: Places) -> str:
    paths = [name if root is None else f"{places.roots[root]}/{name}" for root, name in files]
    own = [Path(path) for path, (root, _) in zip(paths, files, strict=True) if root is not None]
    beside = dict.fromkeys(path.rpartition("/")[0] for path in paths)  # Where #include "..." looks first.
    searched = [*places.roots, *map(Path, [*places.fixed, *beside])]
    names = {name for _, path in files for name in _include_names(path)} | set(_optional_headers(own))
    return cache_key(list(map(_content, paths)), list(map(tool_stamp, tools)), _on_offer(searched, names))


def _include_names(path: str) -> list[str]:
    parts = path.strip("/").split("/")
    return ["/".join(parts[-count:]) for count in range(1, _NAME_DEPTH + 1)]


def _optional_headers(files: Iterable[Path]) -> Iterable[str]:
    for file in files:
        with suppress(OSError):
            yield from map(os.fsdecode, HAS_INCLUDE.findall(file.read_bytes()))


def _on_offer(directories: Sequence[Path], names: set[str]) -> list[list[str]]:
    """Which of the names each directory has. A new file there would hide one that was read from elsewhere."""
    by_start: dict[str, list[str]] = {}
    for name in names:
        by_start.setdefault(name.partition("/")[0], []).append(name)
    offered: dict[Path, list[str]] = {directory: [] for directory in directories}
    for directory, found in offered.items():
        with suppress(OSError):
            starts = ["..", *(child.name for child in directory.iterdir())]
            candidates = (name for start in starts for name in by_start.get(start, ()))
            found += sorted(name for name in candidates if (directory / name).is_file())
    return [offered[directory] for directory in directories]


def _content(path: str) -> str | None:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None


def _last_use(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except OSError:  # Just pruned.
        return 0
