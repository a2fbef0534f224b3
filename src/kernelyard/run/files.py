"""Keeps the files that a job asked for. It runs once the workers are gone, so nothing changes under it."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from kernelyard.run.events import Emit, FileKept, Warned
from kernelyard.schema import MAX_FILE_BYTES, MAX_FILES, JobFile, leaves_its_folder

NAMES_SHOWN = 5


def keep_files(tree: Path, patterns: list[str], since: float, folder: Path, emit: Emit) -> None:
    """Each is stored in `folder` under its digest, so that no name of a user's becomes a path there.

    A file that was last changed before `since` came with the source, and may pass for a result.
    """
    found: dict[str, Path] = {}
    for pattern in patterns:
        try:
            inside = {path: _is_inside(path, tree) for path in sorted(_matches(tree, pattern))}
        except OSError as error:
            emit(Warned(f"Nothing was kept for {pattern}: {error.strerror}."))
            continue
        if not all(inside.values()):  # Not by name: that would list a directory of the node's.
            emit(Warned(f"Links that lead out of the source were not followed for {pattern}."))
        files = {
            path.relative_to(tree).as_posix(): path for path in inside if inside[path] and path.is_file()
        }
        if not files:
            emit(Warned(f"No file matches {pattern}."))
        found |= files
    count, room = 0, MAX_FILE_BYTES
    left_out: dict[str, list[str]] = {}
    old = []
    for name, path in found.items():
        try:
            size = path.stat().st_size
            if count == MAX_FILES or size > room:
                raise ValueError(f"a job keeps at most {MAX_FILES} files and {MAX_FILE_BYTES >> 20} MiB")
            if not name.isprintable() or leaves_its_folder(name):
                raise ValueError("a name must be printable, and a relative path on any system")
            emit(FileKept(JobFile(name=name, bytes=size, sha256=_store(path, folder))))
            count, room = count + 1, room - size
            if path.stat().st_ctime < since:
                old.append(name)
        except (OSError, ValueError) as error:
            left_out.setdefault(getattr(error, "strerror", str(error)), []).append(name)
    for reason, names in left_out.items():
        emit(Warned(f"Not kept: {_some(names)} ({reason})."))
    if old:
        emit(Warned(f"Kept as the source or its build left them, not written by the run: {_some(old)}."))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:NAMES_SHOWN])) + more


def _matches(tree: Path, pattern: str) -> Iterator[Path]:
    """A folder stands for all that is in it."""
    for path in tree.glob(pattern) if Path(pattern).parts else [tree]:
        yield path
        if _is_inside(path, tree) and path.is_dir():
            yield from path.rglob("*")


def _is_inside(path: Path, tree: Path) -> bool:
    """The tree's own path is not resolved, since a job could have put a link in its place."""
    return Path(os.path.realpath(path)).is_relative_to(tree)


def _store(path: Path, folder: Path) -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, folder / digest)
    return digest
