"""Keeps logs, files, uploads and builds within their budgets, least recently used first. Results stay."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kernelyard.sources import upload_path
from kernelyard_service.scheduling.queue import Ticket
from kernelyard_service.settings import MIB, ServiceSettings

logger = logging.getLogger(__name__)

RECENT_S = 3600
"""An upload or a build that was used this recently may be about to be used again."""
DOWNLOAD_S = 60
CACHES = ("extension", "inductor", "kernels", "packages", "projects", "torch-extensions", "triton")
"""Named, because `cache_dir` may have been pointed at a directory that holds other things too."""


@contextmanager
def regularly(prune: Callable[[], None], every_s: float) -> Iterator[None]:
    done = threading.Event()

    def loop() -> None:
        while not done.wait(every_s):
            try:
                prune()
            except OSError as error:
                logger.warning("pruning failed: %s", error)

    threading.Thread(target=loop, name="pruning", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def disk_shortage(settings: ServiceSettings) -> str | None:
    """Why the state directory can take no more work, if it cannot. Makes again a folder that was deleted."""
    try:
        for folder in settings.folders:
            folder.mkdir(mode=0o700, exist_ok=True)
            if not os.access(folder, os.W_OK):
                return f"cannot write in {folder}"
        free = shutil.disk_usage(settings.state_dir).free // MIB
    except OSError as error:
        return f"the state directory has failed: {error.strerror}"
    if free < settings.min_free_mib:
        return f"the disk is nearly full: {free} MiB free, and the service needs {settings.min_free_mib}"
    return None


def prune_state(settings: ServiceSettings, unfinished: Collection[Ticket]) -> None:
    needed = {place(ticket.id) for ticket in unfinished for place in (settings.log, settings.files_of)}
    needed |= {upload_path(settings.uploads, id) for ticket in unfinished for id in ticket.uploads}
    start = time.time()
    for directory, budget, before in (
        (settings.logs, settings.log_budget_mib, start),
        (settings.uploads, settings.source_budget_mib, start - RECENT_S),
    ):
        _prune(list(directory.iterdir()), budget, before, needed, Path.unlink)
    # Not at once, or a client could lose the files of the job that it is waiting for.
    _prune(
        list(settings.files.glob("*")), settings.file_budget_mib, start - DOWNLOAD_S, needed, shutil.rmtree
    )


def prune_cache(settings: ServiceSettings, busy_s: float) -> None:
    """`busy_s` is the age of the oldest job that is under way here, whose builds must stay."""
    entries = [entry for name in CACHES for entry in settings.cache_dir.glob(f"{name}/*") if entry.is_dir()]
    # Its folders are always in use, but it touches an object at each hit, and can lose any at any time.
    objects = (path for path in settings.cache_dir.glob("ccache/?/**/*") if path.name.isalnum())
    entries += [path for path in objects if path.name != "stats" and path.is_file()]
    _prune(entries, settings.cache_budget_mib, time.time() - busy_s - RECENT_S, (), _remove_build)


def _prune(
    paths: list[Path],
    budget_mib: int,
    before: float,
    needed: Collection[Path],
    remove: Callable[[Path], None],
) -> None:
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            parts = [part.lstat() for part in (path, *path.rglob("*"))]
            found.append((max(p.st_mtime for p in parts), sum(p.st_blocks * 512 for p in parts), path))
    excess = sum(size for _, size, _ in found) - budget_mib * MIB
    for used, size, path in sorted(found):
        if excess <= 0 or used >= before:
            return
        with suppress(FileNotFoundError, Timeout):
            if path not in needed and path.lstat().st_mtime <= used:  # Unless it was used during the scan.
                remove(path)
                excess -= size


def _remove_build(entry: Path) -> None:
    if entry.is_file():
        return entry.unlink()
    with FileLock(f"{entry}.lock", timeout=0):
        # Renamed first, so that a half-deleted build never passes as complete.
        shutil.rmtree(entry.rename(entry.with_name(f"pruned-{time.time_ns()}")))
