"""The rules that every source tree keeps, whatever form it came in."""

import re
from pathlib import PurePosixPath

from kernelyard.errors import Refused

MAX_TREE_BYTES = 1 << 30
MAX_FILES = 50_000
MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
MAX_DEPTH = 64
MAX_LINK_HOPS = 8
MAX_LINK_STEPS = 10 * MAX_FILES

Parts = tuple[str, ...]


class Layout:
    """Takes a tree's entries one at a time, and refuses the first that breaks a rule. It touches no file."""

    def __init__(self, max_bytes: int = MAX_TREE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._directories: set[Parts] = {()}
        self._files: set[Parts] = set()
        self._links: dict[Parts, Parts] = {}

    def add_directory(self, name: str) -> None:
        self._add_directories(split(name))

    def add_file(self, name: str, size: int) -> None:
        parts = split(name)
        if parts in self._files or parts in self._directories:
            raise Refused(f"the path {name!r} occurs twice in the source")
        self._add_directories(parts[:-1])
        self._files.add(parts)
        self._check_count()
        self._bytes += size
        if self._bytes > self._max_bytes:
            raise Refused(f"at {name!r}, the source's files pass the limit of {self._max_bytes >> 20} MiB")

    def add_link(self, name: str, target: str) -> None:
        self.add_file(name, 0)
        if not 0 < len(target) <= MAX_PATH_BYTES or _is_absolute(target) or re.search(r"[\\\x00]", target):
            raise Refused(f"the link {name!r} leaves the source: it points to {target[:200]!r}")
        if target.count("/") >= MAX_DEPTH:
            raise Refused(f"the link {name!r} has a target past the limit of {MAX_DEPTH} levels")
        self._links[split(name)] = PurePosixPath(target).parts

    def check_links(self) -> None:
        """Follows each link as the system would. Call it last, since a link may lead through later ones."""
        steps = 0
        for link in self._links:
            name = "/".join(link)
            place, ahead, hops = link[:-1], list(reversed(self._links[link])), 0
            while ahead:
                if (steps := steps + 1) > MAX_LINK_STEPS:
                    raise Refused(f"the source's links take more than {MAX_LINK_STEPS} steps to follow")
                step = ahead.pop()
                if step == ".." and not place:
                    raise Refused(f"the link {name!r} leaves the source")
                place = place[:-1] if step == ".." else (*place, step)
                if place in self._links:
                    if (hops := hops + 1) > MAX_LINK_HOPS:
                        raise Refused(f"the link {name!r} leads through more than {MAX_LINK_HOPS} others")
                    ahead += reversed(self._links[place])
                    place = place[:-1]

    def _add_directories(self, parts: Parts) -> None:
        while parts not in self._directories:
            if parts in self._files:
                raise Refused(f"the path {'/'.join(parts)!r} is both a directory and a file or link")
            self._directories.add(parts)
            parts = parts[:-1]
        self._check_count()

    def _check_count(self) -> None:
        if len(self._files) + len(self._directories) - 1 > MAX_FILES:
            raise Refused(f"the source is over the limit of {MAX_FILES} files and directories")


def split(name: str) -> Parts:
    """The parts of a path that stays inside the tree on every operating system."""
    parts = PurePosixPath(name).parts
    longest = max(map(_size, parts), default=0)
    if _size(name) > MAX_PATH_BYTES or len(parts) > MAX_DEPTH or longest > MAX_NAME_BYTES:
        limits = f"{MAX_DEPTH} levels, {MAX_PATH_BYTES} bytes, or {MAX_NAME_BYTES} bytes for one name"
        raise Refused(f"the path that starts {name[:60]!r} is over the limit of {limits}")
    if _is_absolute(name):
        raise Refused(f"the path {name!r} is absolute; give it from the source's root")
    if re.search(r"[\\\x00]", name):
        raise Refused(f"the path {name!r} has a backslash or a NUL; separate directories with /")
    if ".." in parts:
        raise Refused(f"the path {name!r} has '..' in it")
    return parts


def _is_absolute(path: str) -> bool:
    return bool(re.match(r"/|[A-Za-z]:", path))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
