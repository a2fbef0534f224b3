"""The host-wide lock on one GPU, which the kernel frees when its holder dies."""

import os
import time
from contextlib import suppress
from pathlib import Path

import filelock

from kernelyard.gpus.idleness import descends_from
from kernelyard.settings import require_writable

LEASE_VARIABLE = "KERNELYARD_LEASE"
# Drivers average utilisation over as much as a second.
UTILIZATION_LAG_S = 1.2


class GpuLock:
    """Inside another lease's process tree, this is a lock one level down, shared by that tree alone."""

    def __init__(self, directory: Path, uuid: str) -> None:
        self._uuid = uuid
        self.outer_holders: list[int] = []
        """The processes whose leases this one is inside, the outermost first."""
        match os.environ.get(LEASE_VARIABLE, "").split():
            case [leased, *pids, last] if uuid in leased.split(",") and descends_from(
                os.getpid(), {int(last)}
            ):
                self.outer_holders = [*map(int, pids), int(last)]
        self.name = name = uuid + ".inner" * len(self.outer_holders)
        self.descriptor = -1
        """While it is held. If the holder is killed, the lock lasts until every copy of this is closed."""
        self._lock = filelock.FileLock(
            directory / f"{name}.lock", mode=0o666, thread_local=False, on_acquired=self._note
        )
        self._holder = directory / f"{name}.holder"
        self._released = directory / f"{uuid}.released"

    def try_acquire(self) -> bool:
        with suppress(filelock.Timeout):
            self._lock.acquire(blocking=False)
        return self._lock.is_locked

    def announce(self, holder: str) -> None:
        _replace(self._holder, holder)

    def release(self, *, used: bool) -> None:
        with suppress(OSError):  # A full disk must not keep the GPU locked.
            if used:
                self._holder.unlink(missing_ok=True)
                _replace(self._released, "")
        self._lock.release()

    def holder(self) -> str:
        with suppress(OSError):
            return self._holder.read_text(encoding="utf-8")
        return "another Kernelyard process"

    def just_released(self) -> bool:
        with suppress(OSError):
            return 0 <= time.time() - self._released.stat().st_mtime < UTILIZATION_LAG_S
        return False

    def environment(self, *others: str) -> dict[str, str]:
        """Extends the lease, on this GPU and those others, to the processes that are given it."""
        uuids = ",".join([self._uuid, *others])
        return {LEASE_VARIABLE: " ".join(map(str, [uuids, *self.outer_holders, os.getpid()]))}

    def _note(self, descriptor: int) -> None:
        self.descriptor = descriptor


def make_lease_dir(directory: Path) -> None:
    # Open to all, and not sticky: there Linux would refuse to open another user's lock file.
    with suppress(OSError):
        directory.mkdir(parents=True)
        directory.chmod(0o777)
    require_writable(directory, "lease")


def _replace(path: Path, text: str) -> None:
    """Never writes through an existing file, which may be another user's, or a link."""
    path.unlink(missing_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
