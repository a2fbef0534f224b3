"""Hands out idle devices, one holder at a time, in order of rank."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kernelyard.errors import DeviceError, Refused
from kernelyard.gpus.idleness import busy_reason, descends_from
from kernelyard.gpus.inventory import Inventory
from kernelyard.gpus.lock import GpuLock, make_lease_dir
from kernelyard.schema import Device, DeviceStatus
from kernelyard.settings import Settings

POLL_S = 0.05
SET_ASIDE_S = 60


@dataclass
class Lease:
    device: Device
    holder: str
    lock: GpuLock | None = None
    """None for the CPU."""
    covered: frozenset[int] = frozenset()
    """Processes of an outer lease's tree that were resting on the GPU when this one was taken."""

    def environment(self) -> dict[str, str]:
        return self.lock.environment() if self.lock else {}


@dataclass(eq=False)
class _Waiter:
    devices: list[Device]
    rank: tuple[float, ...]
    allow_busy: bool

    def would_take(self, device: Device, idle: bool) -> bool:
        return device in self.devices and (idle or self.allow_busy)


class Leases:
    def __init__(self, settings: Settings) -> None:
        """Raises Refused if the GPUs cannot be listed or locked."""
        try:
            self.inventory = Inventory()
        except DeviceError as error:
            raise Refused(str(error)) from error
        if self.inventory.gpus:
            make_lease_dir(settings.lease_dir)
        self._settings = settings
        self._changed = threading.Condition()
        self._waiters: list[_Waiter] = []
        self._held: dict[str, Lease] = {}
        self._set_aside: dict[str, tuple[float, str]] = {}

    def statuses(self) -> list[DeviceStatus]:
        return [self.status(device) for device in self.inventory.devices]

    def status(self, device: Device) -> DeviceStatus:
        with self._changed:
            outcome = self._try(device, "a status check", allow_busy=False)
            if isinstance(outcome, str):
                return DeviceStatus(**device.model_dump(), idle=False, reason=outcome)
            if outcome.lock:
                outcome.lock.release(used=False)
        reason = "no other process, and low utilisation and memory" if outcome.lock else "no job is on it"
        return DeviceStatus(**device.model_dump(), idle=True, reason=reason)

    @contextmanager
    def hold(
        self,
        devices: list[Device],
        holder: str,
        on_wait: Callable[[str], None],
        *,
        rank: tuple[float, ...] = (),
        allow_busy: bool = False,
    ) -> Iterator[Lease]:
        """Waits for one of `devices`; the least rank goes first. `on_wait` gets the reason, and may raise."""
        waiter = _Waiter(devices, rank, allow_busy)
        with self._changed:
            self._waiters.append(waiter)
        try:
            while isinstance(outcome := self._take(waiter, holder), str):
                on_wait(outcome)
                with self._changed:
                    self._changed.wait(POLL_S)
        finally:
            with self._changed:
                self._waiters.remove(waiter)
        try:
            if outcome.lock:
                outcome.lock.announce(holder)
            yield outcome
        finally:
            with self._changed:
                if outcome.lock:
                    outcome.lock.release(used=True)
                del self._held[outcome.device.uuid]
                self._changed.notify_all()

    def busy_reason(self, lease: Lease) -> str | None:
        """Why a held GPU, with none of our workers on it, is not idle."""
        return busy_reason(self.inventory.usage(lease.device), self._settings, own=lease.covered)

    def set_aside(self, device: Device, reason: str) -> None:
        """Rests a GPU that its driver reports as well, but that a worker could not use."""
        with self._changed:
            self._set_aside[device.uuid] = (time.monotonic() + SET_ASIDE_S, reason)

    def _take(self, waiter: _Waiter, holder: str) -> Lease | str:
        with self._changed:
            # A stable sort keeps the order of arrival among equals.
            queue = sorted(self._waiters, key=lambda other: other.rank)
            ahead = queue[: queue.index(waiter)]
            statuses = [(device, self.status(device)) for device in waiter.devices]
            reasons = []
            # Even a job that will share takes an idle GPU if there is one.
            for device, status in sorted(statuses, key=lambda pair: not pair[1].idle):
                outcome: Lease | str = status.reason
                if any(other.would_take(device, status.idle) for other in ahead):
                    outcome = "another job is ahead" if status.idle else status.reason
                elif waiter.would_take(device, status.idle):
                    outcome = self._try(device, holder, waiter.allow_busy)
                if isinstance(outcome, Lease):
                    self._held[device.uuid] = outcome
                    return outcome
                reasons.append(f"{_label(device)}: {outcome}")
            return "; ".join(reasons)

    def _try(self, device: Device, holder: str, allow_busy: bool) -> Lease | str:
        """A lease, whose lock the caller must release, or the reason why there is none."""
        if held := self._held.get(device.uuid):
            return f"leased to {held.holder}"
        if device.vendor == "cpu":
            return Lease(device, holder)
        until, fault = self._set_aside.get(device.uuid, (0.0, ""))
        if time.monotonic() < until:
            return f"set aside: {fault}"
        try:
            usage = self.inventory.usage(device)
        except DeviceError as error:
            return f"set aside until it answers: {error}"
        lock = GpuLock(self._settings.lease_dir, device.uuid)
        if not lock.try_acquire():
            return f"leased to {lock.holder()}"
        covered = frozenset(pid for pid in usage.processes or () if descends_from(pid, lock.outer_holders))
        reason = busy_reason(usage, self._settings, own=covered, just_released=lock.just_released())
        if reason and not allow_busy:
            lock.release(used=False)
            return reason
        return Lease(device, holder, lock, covered)


def _label(device: Device) -> str:
    return "the CPU" if device.vendor == "cpu" else f"GPU {device.index} ({device.name})"
