"""What ends a job from outside: a cancel, its timeout, or too much output."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from kernelyard.errors import Cancelled, JobStopped
from kernelyard.run.masking import Mask
from kernelyard.schema import ErrorKind

CHUNK_BYTES = 1 << 20


@dataclass
class JobLog:
    path: Path
    limit_mib: int
    mask: Mask = field(default_factory=Mask)
    _inlet: BinaryIO | None = None
    _undecided: bytes = b""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def inlet(self, job_dir: Path) -> Path:
        """Where workers write. With secrets to hide, that is a file which is masked on its way to the log."""
        if not self.mask:
            return self.path
        with self._lock:
            self._inlet = self._inlet or (job_dir / "output").open("a+b", buffering=0)
        return Path(self._inlet.name)

    def note(self, line: str) -> None:
        self.catch_up()
        self._append(self.mask.output(f"[kernelyard] {line}\n".encode(errors="replace")))

    def catch_up(self) -> None:
        """Copies what workers have written since the last time."""
        with self._lock:
            while self._inlet and not self.is_full() and (data := self._inlet.read(CHUNK_BYTES)):
                data = self.mask.output(self._undecided + data)
                cut = len(data) - self.mask.undecided(data)
                self._undecided = data[cut:]
                if not self._append(data[:cut]):
                    return

    def is_full(self) -> bool:
        with suppress(FileNotFoundError):
            return self.path.stat().st_size > self.limit_mib << 20
        return False

    def trim(self) -> None:
        """Once the workers are gone."""
        self.catch_up()
        if self._inlet:
            self._inlet.close()
            self._append(self._undecided)
            self._inlet = None
        if self.is_full():
            os.truncate(self.path, self.limit_mib << 20)
            self.note("the log is cut here")

    def _append(self, data: bytes) -> bool:
        with suppress(OSError), self.path.open("ab") as log:  # A full disk loses the text, not the result.
            log.write(data)
            log.flush()
            return True
        return False


@dataclass
class Limits:
    cancel: threading.Event
    timeout_s: float
    log: JobLog
    since: float = field(default_factory=time.monotonic)

    def checkpoint(self) -> None:
        """Raises if the job must end. Everything that waits calls it often."""
        self.log.catch_up()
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
