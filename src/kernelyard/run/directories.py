"""Jobs' directories. Each has a lock beside it, which the kernel frees however the job's process dies."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK_SUFFIX = ".job-lock"


@contextmanager
def job_directory(work_dir: Path, job_id: str) -> Iterator[Path]:
    prefix = f"kernelyard-{job_id}-{secrets.token_hex(2)}"  # Two nodes on a host may each have an attempt.
    lock = work_dir / f"{prefix}{LOCK_SUFFIX}"
    try:
        with (
            FileLock(lock),
            tempfile.TemporaryDirectory(prefix=prefix, dir=work_dir, ignore_cleanup_errors=True) as path,
        ):
            yield Path(path).resolve()
    finally:
        lock.unlink(missing_ok=True)


def remove_abandoned(work_dir: Path) -> None:
    """Removes what killed runs and services left."""
    for lock in work_dir.glob(f"kernelyard-*{LOCK_SUFFIX}"):
        # A lock with no directory yet may be one that its job is about to take.
        for directory in filter(Path.is_dir, work_dir.glob(f"{lock.stem}*")):
            with suppress(OSError):  # It is held, or another user's.
                with FileLock(lock, timeout=0):
                    shutil.rmtree(directory, ignore_errors=True)
                lock.unlink()
