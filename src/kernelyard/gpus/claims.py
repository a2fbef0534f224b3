"""How a job that waits for several GPUs keeps other processes from taking each as it comes free."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

Rank = tuple[float, ...]

_CLAIM = TypeAdapter(tuple[Rank, set[str]])


class Claim:
    """A file that names the GPUs' locks and the job's rank. It counts while the lock beside it is held."""

    def __init__(self, directory: Path, rank: Rank, names: Collection[str]) -> None:
        self._directory = directory
        self._content = _CLAIM.dump_json((rank, set(names)))
        self._staked: tuple[Path, FileLock] | None = None

    def stake(self) -> None:
        if not self._staked:
            path = self._directory / f"{secrets.token_hex(8)}.claim"
            (lock := _lock_of(path)).acquire()
            self._staked = path, lock
            path.write_bytes(self._content)
            path.chmod(0o644)

    def withdraw(self) -> None:
        if self._staked:
            (path, lock), self._staked = self._staked, None
            with suppress(OSError):
                _remove(path)
            lock.release()


def claimed_ahead_of(rank: Rank, directory: Path) -> set[str]:
    """The locks that jobs of a lesser rank wait for. Ranks have one order, so there is no cycle."""
    claimed: set[str] = set()
    for path in directory.glob("*.claim"):
        with suppress(OSError, ValueError):  # It is just being written, or withdrawn.
            try:
                with _lock_of(path):
                    _remove(path)  # Its process was killed.
            except Timeout:
                theirs, names = _CLAIM.validate_json(path.read_bytes())
                claimed |= names if theirs < rank else set()
    return claimed


def _lock_of(claim: Path) -> FileLock:
    return FileLock(f"{claim}-lock", timeout=0, mode=0o666, thread_local=False)


def _remove(claim: Path) -> None:
    claim.unlink(missing_ok=True)
    Path(f"{claim}-lock").unlink(missing_ok=True)
