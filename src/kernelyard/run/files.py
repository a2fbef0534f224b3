"""Keeps the files that a task makes, and those that the job asked for.

Each is stored under its digest, so that no name of a user's becomes a path in the folder.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.run.events import Emit, FileKept, Warned
from kernelyard.run.masking import Mask
from kernelyard.schema import MAX_FILE_BYTES, MAX_FILES, JobFile, leaves_its_folder

NAMES_SHOWN = 5


@dataclass
class Files:
    folder: Path
    emit: Emit
    mask: Mask = field(default_factory=Mask)
    _sizes: dict[str, int] = field(default_factory=dict)

    def keep(self, name: str, content: bytes) -> None:
        try:
            self._store(name, len(content), lambda: content)
        except (OSError, ValueError) as error:
            self.emit(Warned(f"Not kept: {name!r} ({error})."))

    def collect(self, tree: Path, patterns: list[str], since: float) -> None:
        """Once the workers are gone, so that nothing changes under it.

        A file that was last changed before `since` came with the source, and may pass for a result.
        """
        left_out: dict[str, list[str]] = {}
        old = []
        for name, path in _find(tree, patterns, self.emit).items():
            try:
                self._store(name, path.stat().st_size, path.read_bytes)
                if path.stat().st_ctime < since:
                    old.append(name)
            except (OSError, ValueError) as error:
                left_out.setdefault(getattr(error, "strerror", str(error)), []).append(name)
        for reason, names in left_out.items():
            self.emit(Warned(f"Not kept: {_some(names)} ({reason})."))
        if old:
            stale = f"Kept as the source or its build left them, not written by the run: {_some(old)}."
            self.emit(Warned(stale))

    def _store(self, name: str, size: int, read: Callable[[], bytes]) -> None:
        if len(self._sizes) == MAX_FILES or size + sum(self._sizes.values()) > MAX_FILE_BYTES:
            raise ValueError(f"a job keeps at most {MAX_FILES} files and {MAX_FILE_BYTES >> 20} MiB")
        if not name.isprintable() or leaves_its_folder(name):
            raise ValueError("a name must be printable, and a relative path on any system")
        if name in self._sizes:
            raise ValueError("the job already has a file of that name")
        content = self.mask.file(read())
        digest = hashlib.sha256(content).hexdigest()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / digest).write_bytes(content)
        self._sizes[name] = size
        self.emit(FileKept(JobFile(name=name, bytes=size, sha256=digest)))


def _find(tree: Path, patterns: list[str], emit: Emit) -> dict[str, Path]:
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
    return found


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
