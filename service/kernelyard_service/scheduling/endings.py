"""Wakes the requests that wait for a job. A waiting request holds no thread."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Endings:
    def __init__(self) -> None:
        self.closed = False
        self._lock = threading.Lock()
        self._watchers: dict[asyncio.Event, tuple[str, asyncio.AbstractEventLoop]] = {}

    @property
    def watchers(self) -> int:
        return len(self._watchers)

    @contextmanager
    def watch(self, job_id: str) -> Iterator[asyncio.Event]:
        """An event that is set when the job ends or the service closes. Read the job after entering."""
        event = asyncio.Event()
        with self._lock:
            self._watchers[event] = job_id, asyncio.get_running_loop()
        if self.closed:
            event.set()
        try:
            yield event
        finally:
            with self._lock:
                del self._watchers[event]

    def announce(self, job_id: str | None) -> None:
        with self._lock:
            for event, (watched, loop) in self._watchers.items():
                if job_id in (watched, None):
                    loop.call_soon_threadsafe(event.set)

    def close(self) -> None:
        self.closed = True
        self.announce(None)
