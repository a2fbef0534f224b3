"""Watches a leased GPU for neighbours and throttling while a job measures."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from kernelyard.errors import DeviceError
from kernelyard.gpus.idleness import HOST_PID_NAMESPACE as HOST_PID_NAMESPACE  # Released here.
from kernelyard.gpus.idleness import descends_from, describe_processes, in_container
from kernelyard.gpus.inventory import Inventory
from kernelyard.gpus.lease import Lease
from kernelyard.gpus.vendor import Clocks, Usage
from kernelyard.settings import Settings

# A neighbour is listed for far longer than this, from before its context is ready.
POLL_S = 0.02

BLIND = "The driver does not list this job's processes, so a neighbour on the GPU would have gone unseen."
UNLISTED = "The driver listed no process of this job. If it used the GPU, a neighbour would have gone unseen."
CONFINED = (
    "The watch saw only this container's processes; a neighbour outside it shows only by its memory. "
    "Share the host's PID namespace for a full watch."
)


class Watch:
    def __init__(self, inventory: Inventory, lease: Lease, settings: Settings) -> None:
        self._inventory = inventory
        self._gpu = lease.device
        self._memory_limit_mib = settings.idle_memory_mib
        self._covered, self._own = set(lease.covered), set(lease.covered)
        self._roots: set[int] = set()
        self._strangers: set[int] = set()
        self._unlisted_at_start_mib: int | None = None
        self._clocks: list[Clocks] = []
        self._throttled: set[str] = set()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._poll, daemon=True)
        self.blind_spot: str | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """May be called again."""
        self._stop.set()
        self._thread.join()

    @contextmanager
    def admitting(self, root_pid: int) -> Iterator[None]:
        """Wraps a worker's opening of its context, to learn how the driver lists it."""
        with self._lock:
            self._roots.add(root_pid)
            known = self._own | self._strangers
        yield
        usage = self._look()
        with self._lock:
            arrived = set(usage.processes or ()) - known
            if not arrived:
                self.blind_spot = BLIND
            elif not arrived & self._own and len(arrived) == 1:
                # The driver gives the host's process ids, and we are in a container.
                self._own |= arrived
                self._strangers -= arrived
            elif in_container():
                self.blind_spot = CONFINED
                self._unlisted_at_start_mib = usage.unlisted_mib

    def follow(self, root_pid: int) -> None:
        """Takes every process under this one for the job's own."""
        with self._lock:
            self._roots.add(root_pid)
        if in_container():
            self._unlisted_at_start_mib = self._look().unlisted_mib

    def followed_blind_spot(self) -> str | None:
        """What the watch could not see of processes that it followed, once they have ended."""
        if self._own == self._covered:
            return None if self._strangers else UNLISTED
        return CONFINED if in_container() else None

    @property
    def tells_own_apart(self) -> bool:
        """Not if the driver may be giving the host's process ids, which a container cannot trace."""
        return bool(self._own) or not in_container()

    def disturbance(self) -> str | None:
        """The neighbour seen since `clear`, if any. Ask while the workers rest. Raises DeviceError."""
        usage = self._look()
        with self._lock:
            if self._strangers:
                return f"{describe_processes(self._strangers)} used the GPU"
        if self._gained_mib(usage) > self._memory_limit_mib:
            time.sleep(0.1)  # The total lags a worker's own frees.
            if (gained := self._gained_mib(self._look())) > self._memory_limit_mib:
                return f"a process that is not listed took {gained} MiB of the GPU's memory"
        return None

    def clear(self) -> None:
        with self._lock:
            self._strangers.clear()

    def take_throttling(self) -> list[str]:
        """What has held the clocks down since the last call."""
        with self._lock:
            seen, self._throttled = sorted(self._throttled), set()
        return seen

    def clocks_mhz(self) -> dict[str, int]:
        readings = {
            "core": [clocks.core_mhz for clocks in self._clocks if clocks.core_mhz],
            "memory": [clocks.memory_mhz for clocks in self._clocks if clocks.memory_mhz],
        }
        return {name: statistics.median_high(values) for name, values in readings.items() if values}

    def _gained_mib(self, usage: Usage) -> int:
        start = self._unlisted_at_start_mib
        return 0 if start is None else usage.unlisted_mib - start

    def _look(self) -> Usage:
        usage = self._inventory.usage(self._gpu)
        with self._lock:
            for pid in set(usage.processes or ()) - self._own - self._strangers:
                (self._own if descends_from(pid, self._roots) else self._strangers).add(pid)
        return usage

    def _poll(self) -> None:
        while not self._stop.wait(POLL_S):
            with suppress(DeviceError):  # The next `disturbance` raises it in the job's own thread.
                self._look()
                clocks = self._inventory.clocks(self._gpu)
                with self._lock:
                    self._clocks.append(clocks)
                    self._throttled.update(clocks.throttled)
