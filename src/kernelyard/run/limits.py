"""What ends a job from outside: a cancel, its timeout, or too much output."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.errors import Cancelled, JobStopped
from kernelyard.schema import ErrorKind


@dataclass(frozen=True)
class JobLog:
    path: Path
    limit_mib: int

    def note(self, line: str) -> None:
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="replace") as log:
            print(f"[kernelyard] {line}", file=log)  # A full disk loses the line, not the result.

    def is_full(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size > self.limit_mib << 20
        return False

    def trim(self) -> None:
        if self.is_full():
            os.truncate(self.path, self.limit_mib << 20)
            self.note("the log is cut here")


@dataclass
class Limits:
    cancel: threading.Event
    timeout_s: float
    log: JobLog
    since: float = field(default_factory=time.monotonic)

    def checkpoint(self) -> None:
        """Raises if the job must end. Everything that waits calls it often."""
        if self.cancel.is_set():
            raise Cancelled
        if time.monotonic() - self.since > self.timeout_s:
            raise JobStopped(ErrorKind.TIMEOUT, f"the job passed its timeout of {self.timeout_s:g} s")
        if self.log.is_full():
            raise JobStopped(ErrorKind.LOG, f"the job printed more than {self.log.limit_mib} MiB")

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.since += time.monotonic() - start
