"""What a project's build really used, so that a later job can tell whether it is still current."""

import ctypes
import json
import os
import re
import struct
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from kernelyard.builder.cache import cache_key, content_digest
from kernelyard.builder.compiler_wrapper import JOURNAL, SEARCH_VARIABLES, listed_dependencies, listed_in

_SELDOM_BUILT = (".py", ".md", ".rst", ".json", ".jsonl", ".csv", ".yaml", ".yml")
_GPU_CODE = (".ptx", ".fatbin")
_NO_SCRIPTS = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".inl")
_MAX_SCRIPT_BYTES = 1 << 20
_NODE_PATH = re.compile(r"(?<![\w./)}])/(?!proc/|sys/|dev/)[\w./+-]+")
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_OF_ONE_JOB = re.compile(r"KERNELYARD_.*|(OLD)?PWD|TMPDIR")
_MAX_WATCHES = 4000  # Each may queue two events, and Linux's default queue has room for 16,384.
_ANY_EVENT_ONCE = 0x80000FFF
_EVENT = struct.Struct("i12x")
_QUEUE_OVERFLOWED = -1


def source_files(tree: Path) -> list[Path]:
    """By their paths in the tree. A link counts as a file."""
    found = []
    for parent, folders, files in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name).relative_to(tree) for name in files + links]
    return sorted(found)


def seldom_built(tree: Path) -> list[Path]:
    """The files, such as suites and tests, that a build may well not open. So is the commit's name."""
    named = [name for name in source_files(tree) if _is_seldom_built(name)] + [Path(".git/HEAD")]
    return [name for name in named if (tree / name).is_file() and not (tree / name).is_symlink()]


def outline_digest(tree: Path) -> str:
    """Of every file's and folder's name, and of the contents of all files but the seldom built."""
    parts = []
    for name in source_files(tree):
        if (path := tree / name).is_symlink():
            parts.append((name, 0, str(path.readlink())))
        else:
            content = "" if _is_seldom_built(name) else content_digest([path])
            parts.append((name, path.stat().st_mode & 0o100, content))
    folders = [Path(parent).relative_to(tree) for parent, _, _ in os.walk(tree)]  # Some may be empty.
    outside_git = sorted(folder for folder in folders if ".git" not in folder.parts)
    return cache_key(parts, outside_git, (tree / ".git/HEAD").is_file())


def _is_seldom_built(name: Path) -> bool:
    return name.suffix in _SELDOM_BUILT and name.name != "setup.py"


def is_compiled(file: Path) -> bool:
    """Whether it is an object, a library, a program or a GPU's code."""
    if file.is_symlink():
        return False
    with file.open("rb") as content:
        return content.read(8).startswith((b"\x7fELF", b"!<arch>", b"__CLANG_")) or file.suffix in _GPU_CODE


def named_inputs(command: str, files: Iterable[Path]) -> tuple[list[str], set[str]]:
    """The variables, and the node's files, that a build's command and scripts name.

    Only compilers report what they read, so any of these may have been used.
    """
    text = command
    for file in files:
        if file.suffix not in _NO_SCRIPTS and file.is_file() and file.stat().st_size < _MAX_SCRIPT_BYTES:
            text += "\n" + file.read_text("ascii", "replace")
    variables = sorted(name for name in set(_VARIABLE.findall(text)) if not _OF_ONE_JOB.fullmatch(name))
    paths = _NODE_PATH.findall("\n".join([text, *(os.environ.get(name, "") for name in variables)]))
    return variables, set(filter(os.path.isfile, set(paths)))


def values_digest(variables: list[str]) -> str:
    return cache_key({name: os.environ[name] for name in variables if name in os.environ})


@contextmanager
def untouched(tree: Path, names: list[Path]) -> Iterator[set[Path]]:
    """Gives a set that, afterwards, holds those of the files that nothing opened, moved or linked to.

    A file that Linux cannot watch counts as touched.
    """
    spared: set[Path] = set()
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if not libc or (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        yield spared
        return
    with os.fdopen(descriptor, "rb", buffering=0) as events:
        watches = {
            name: libc.inotify_add_watch(descriptor, bytes(tree / name), ctypes.c_uint32(_ANY_EVENT_ONCE))
            for name in names[:_MAX_WATCHES]
        }
        yield spared
        fired = {watch for (watch,) in _EVENT.iter_unpack(events.read() or b"")}
    if _QUEUE_OVERFLOWED not in fired:
        quiet = (name for name, watch in watches.items() if watch >= 0 and watch not in fired)
        spared.update(name for name in quiet if (tree / name).exists())  # Else its folder was moved.


@dataclass
class Journal:
    """Where a build's compilers note what they read."""

    folder: Path
    started_ns: int = field(default_factory=time.time_ns)

    def variables(self) -> dict[str, str]:
        # gcc and clang obey the last three, so even one that is called by its full path leaves a note.
        variables = {
            JOURNAL: str(self.folder / "commands"),
            "CC_PRINT_HEADERS": "1",
            "CC_PRINT_HEADERS_FILE": str(self.folder / "clang"),
        }
        if " " not in str(self.folder):  # gcc would end the path there.
            variables["SUNPRO_DEPENDENCIES"] = str(self.folder / "gcc")
        return variables

    def count(self, outcome: str) -> int:
        """How many files were `compiled`, or `reused`."""
        return sum(json.loads(line).get(outcome, 0) for line in self._text("commands").splitlines())

    def stamps_outside(self, base: Path, named: set[str]) -> dict[str, str]:
        """For each of the node's files that was used. One that changed under the build will never match."""
        paths = {path for line in self._text("commands").splitlines() for path in json.loads(line)["paths"]}
        paths |= {*named, *listed_dependencies(self._text("gcc")), *self._text("clang").splitlines()}
        # gcc leaves no note when the build asks it for dependency files of its own.
        for rules in filter(Path.is_file, base.glob("tree/**/*.d")):
            paths.update(listed_dependencies(os.fsdecode(rules.read_bytes())))
        paths.update(listed_in(*SEARCH_VARIABLES), ["/usr/local/include"])
        inside = base.resolve()
        outside = [
            path for path in filter(os.path.isabs, paths) if not Path(path).resolve().is_relative_to(inside)
        ]
        # A link that the build made may be gone later, or may lead through another that is then changed.
        linked = [os.path.realpath(path) for path in outside if Path(path).is_relative_to(inside)]
        return stamps([*outside, *linked, *_hiding_places(outside, paths)], self.started_ns)

    def _text(self, name: str) -> str:
        with suppress(FileNotFoundError):
            return os.fsdecode((self.folder / name).read_bytes())
        return ""


def _hiding_places(on_node: list[str], used: set[str]) -> list[str]:
    """The subfolders of the node's folders in which a new file could hide one that was used."""
    parents = {Path(path).parts[1:-1] for path in used}
    spans = ((parts, span) for parts in parents for span in combinations(range(len(parts) + 1), 2))
    names = {"/".join(parts[start:end]) for parts, (start, end) in spans if ".." not in parts[start:end]}
    places = (f"{folder}/{name}" for folder in filter(os.path.isdir, on_node) for name in names)
    return list(filter(os.path.isdir, places))


@contextmanager
def counting() -> Iterator[Journal]:
    """Counts what this process and its children compile. It leaves the compilers' own variables alone."""
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(Path(folder))
        os.environ[JOURNAL] = journal.variables()[JOURNAL]
        try:
            yield journal
        finally:
            os.environ.pop(JOURNAL, None)


def stamps(paths: Iterable[str], before_ns: float = float("inf")) -> dict[str, str]:
    found = dict.fromkeys(paths, "missing")
    for path in found:
        with suppress(OSError):
            status = Path(path).stat()
            settled = status.st_ctime_ns <= before_ns
            found[path] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if settled else ""
    return found
