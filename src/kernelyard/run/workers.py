"""The job's end of a worker: it asks, and turns a worker's death into the job's error."""

import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Client, Connection
from typing import Any, Self

from kernelyard.errors import JobStopped
from kernelyard.run.control import Control
from kernelyard.run.runners.base import Launch, Runner
from kernelyard.schema import ErrorKind
from kernelyard.worker.protocol import RowFailed, Uncapturable, receive, send

POLL_S = 0.05
EXIT_WAIT_S = 5


class Worker:
    def __init__(self, runner: Runner, launch: Launch, control: Control) -> None:
        self._control = control
        self._launch = launch
        self._connection: Connection | None = None
        self._process = runner.start(launch)
        self.pid = self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._process.stop()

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
            match self._receive(connection):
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
            self._control.checkpoint()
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
                self._control.checkpoint()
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
            limit = self._control.settings.memory_limit_mib
            return JobStopped(ErrorKind.MEMORY, f"the worker passed its memory limit of {limit} MiB")
        status = self._process.poll() or 0
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return JobStopped(kind, f"the worker {how}")
