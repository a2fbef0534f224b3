"""Whether this machine can run jobs, and whether it is to blame for one that has failed."""

import errno
import os
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernelyard.errors import DeviceError, JobStopped
from kernelyard.gpus.deadline import Deadline
from kernelyard.run.runners.base import Runner
from kernelyard.settings import Settings

MIN_FREE_MIB = 64
FRESH_S = 1
CHECK_LIMIT_S = 10
LOG_TAIL_BYTES = 16 << 10
NO_ROOM = (os.strerror(errno.ENOSPC), "Disk quota exceeded")


class Fitness:
    """Safe to share among threads."""

    def __init__(self, settings: Settings, runner: Runner, min_free_mib: int) -> None:
        self._settings, self._runner, self._min_free_mib = settings, runner, min_free_mib
        self._deadline = Deadline("a disk or the runner", CHECK_LIMIT_S)
        self._lock = threading.Lock()
        self._found: str | None = None
        self._stale_at = 0.0

    def trouble(self) -> str | None:
        """Why no job could run here now. The answer may be a second old."""
        with self._lock:
            if time.monotonic() >= self._stale_at:
                try:
                    self._found = self._deadline.call(self._look)
                except DeviceError as hang:
                    self._found = str(hang)
                self._stale_at = time.monotonic() + FRESH_S
            return self._found

    def look_again(self) -> None:
        with self._lock:
            self._stale_at = 0

    def cache_identity(self) -> str | None:
        """Changes when the cache is deleted, even if it has been made again since."""
        marker = (
            self._settings.cache_dir / "kernelyard-cache-id"
        )  # Not hidden, so that `rm -r *` takes it too.
        with self._lock, suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                marker.symlink_to(secrets.token_hex(8))  # A link gets its text as it is made.
            return str(marker.readlink())
        return None

    def fault(self, cache_identity: str | None, log: Path, messages: Iterable[str]) -> str | None:
        """What went wrong with the machine under a job. Ask before the job's directory frees its space.

        A compiler that fills a disk deletes what it wrote, so only `messages` then tell of it.
        """
        self.look_again()
        if trouble := self.trouble() or self._lack_of_room("the log's", log.parent):
            return trouble
        if cache_identity != self.cache_identity():
            return f"the cache directory {self._settings.cache_dir} was deleted while the job ran"
        if any(words in message for message in messages for words in NO_ROOM):
            return "a disk was full while the job ran"
        return None

    def _look(self) -> str | None:
        directories = {"the work": self._settings.work_dir, "the cache": self._settings.cache_dir}
        if self._settings.runner == "process":  # Compilers write there. A container has its own.
            directories["the temporary"] = Path(tempfile.gettempdir())
        for name, directory in directories.items():
            if lack := self._lack_of_room(name, directory):
                return lack
        try:
            self._runner.check()
        except JobStopped as stop:
            return str(stop)
        return None

    def _lack_of_room(self, name: str, directory: Path) -> str | None:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            if (free := shutil.disk_usage(directory).free >> 20) < self._min_free_mib:
                room = f"{free} MiB free, and jobs need {self._min_free_mib}"
                return f"the disk of {name} directory {directory} is nearly full: {room}"
            with tempfile.TemporaryFile(dir=directory, buffering=0) as probe:
                probe.write(b"?")  # Free space does not show a quota, or a lack of inodes.
        except OSError as error:
            return f"cannot write in {name} directory {directory}: {error.strerror}"
        return None


def tail_of(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""
