"""The job's end of a worker: it starts one, asks it, and turns its death into the job's error."""

import itertools
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import Any, Self

from kernelyard.errors import Cancelled, JobStopped
from kernelyard.gpus import Lease
from kernelyard.run.compile_caches import clear_stale_locks
from kernelyard.run.limits import Limits
from kernelyard.run.runners.base import Launch, Process, Runner
from kernelyard.schema import ErrorKind
from kernelyard.worker.protocol import RowFailed, Uncapturable, receive, send

POLL_S = 0.05
EXIT_WAIT_S = 5
LAST_EVENTS_S = 0.5

_numbers = itertools.count()


@dataclass(frozen=True, eq=False)
class CodeVersion:
    """The source or the baseline, built: all that a worker needs to run in it."""

    name: str
    tree: Path
    env: dict[str, str]
    cache: Path | None = None
    python: str | None = None
    fresh: bool = False
    writable: tuple[Path, ...] = ()
    """The folders of the node's cache that its workers may change, where a runner can confine them."""
    readable: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Launcher:
    runner: Runner
    job_dir: Path
    limits: Limits
    memory_limit_mib: int

    def start(self, version: CodeVersion, lease: Lease | None = None) -> "Worker":
        """A worker on the leased device or, with no lease, one that builds."""
        if version.cache:
            clear_stale_locks(version.cache)
        # A folder for each socket, so that a container can be given its own and no other.
        socket = self.job_dir / f"{next(_numbers):x}.w" / "s"
        socket.parent.mkdir()
        pipe = rf"\\.\pipe\{self.job_dir.name}-{socket.parent.name}"
        launch = Launch(
            address=pipe if sys.platform == "win32" else str(socket),
            job_dir=self.job_dir,
            cwd=version.tree,
            log=self.limits.log.inlet(self.job_dir),
            gpu=lease.device if lease and lease.lock else None,
            building=lease is None,
            env=version.env | (lease.environment() if lease else {}),
            python=version.python,
            fresh=version.fresh,
            writable=version.writable,
            readable=version.readable,
            other_gpus=tuple(other.device for other in lease.others) if lease else (),
        )
        return Worker(self.runner.start(launch), launch, self.limits, self.memory_limit_mib)


@dataclass
class Worker:
    _process: Process
    _launch: Launch
    _limits: Limits
    _max_mib: int
    _connection: Connection | None = None

    @property
    def pid(self) -> int:
        return self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._process.stop()
        self._limits.log.catch_up()  # Its last words may tell whose fault a failure is.

    def hang_up(self) -> None:
        """The worker starts to exit at once."""
        if self._connection:
            self._connection.close()

    def ask(self, op: str, on_event: Callable[[Any], None] | None = None, **args: Any) -> Any:
        """Raises what the worker raised: RowFailed, Uncapturable or JobStopped."""
        connection = self._connection = self._connection or self._connect()
        try:
            send(connection, op=op, args=args)
        except OSError:
            raise self._death(ErrorKind.CRASH) from None
        while True:
            try:
                message = self._receive(connection)
            except (Cancelled, JobStopped):
                if on_event:
                    _pass_on_waiting_events(connection, on_event)
                raise
            match message:
                case {"event": event} if on_event:
                    on_event(event)
                case {"result": result}:
                    return result
                case {"row": [status, detail, fatal]}:
                    raise RowFailed(status, detail, fatal)
                case {"uncapturable": reason}:
                    raise Uncapturable(reason)
                case {"stopped": [kind, message]}:
                    raise JobStopped(ErrorKind(kind), message)

    def _receive(self, connection: Connection) -> dict[str, Any]:
        while True:
            self._limits.checkpoint()
            try:
                if connection.poll(POLL_S):
                    return receive(connection)
            except (EOFError, OSError, ValueError):
                raise self._death(ErrorKind.CRASH) from None

    def _connect(self) -> Connection:
        while True:
            try:
                return Client(self._launch.address)
            except (FileNotFoundError, ConnectionRefusedError):
                self._limits.checkpoint()
                if self._process.poll() is not None:
                    # Until it listens, only a source's own packages or variables can be to blame.
                    raise self._death(ErrorKind.CRASH if self._launch.fresh else ErrorKind.SERVICE) from None
                time.sleep(0.002)

    def _death(self, kind: ErrorKind) -> JobStopped:
        deadline = time.monotonic() + EXIT_WAIT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.005)
        self._process.stop()
        if self._process.out_of_memory():
            return JobStopped(ErrorKind.MEMORY, f"the worker passed its memory limit of {self._max_mib} MiB")
        status = self._process.poll() or 0
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return JobStopped(kind, f"the worker {how}")


def _pass_on_waiting_events(connection: Connection, on_event: Callable[[Any], None]) -> None:
    """They tell of work that was finished before the job was stopped. A worker may never stop sending."""
    deadline = time.monotonic() + LAST_EVENTS_S
    with suppress(EOFError, OSError, ValueError):
        while time.monotonic() < deadline and connection.poll(0) and "event" in (sent := receive(connection)):
            on_event(sent["event"])
