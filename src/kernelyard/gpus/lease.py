"""Hands out idle devices, one holder at a time, in order of rank."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from kernelyard.errors import DeviceError, Refused
from kernelyard.gpus.claims import Claim, Rank, claimed_ahead_of
from kernelyard.gpus.idleness import busy_reason, descends_from
from kernelyard.gpus.inventory import Inventory
from kernelyard.gpus.lock import GpuLock, make_lease_dir
from kernelyard.schema import Device, DeviceStatus
from kernelyard.settings import Settings

POLL_S = 0.05
SET_ASIDE_S = 60
LEASED, AHEAD = "leased to ", "another job is ahead"


@dataclass
class Lease:
    device: Device
    holder: str
    lock: GpuLock | None = None
    """None for the CPU."""
    covered: frozenset[int] = frozenset()
    """Processes of an outer lease's tree that were resting on the GPU when this one was taken."""
    others: tuple["Lease", ...] = ()
    """The rest, for a holder of several GPUs."""

    @property
    def parts(self) -> tuple["Lease", ...]:
        """One for each device."""
        return self, *self.others

    def environment(self) -> dict[str, str]:
        return self.lock.environment(*(other.device.uuid for other in self.others)) if self.lock else {}


def comes_free(status: DeviceStatus) -> bool:
    """Whether it is idle, or will be when a lease ends. Another program may stay on a GPU for ever."""
    return status.idle or status.reason.startswith(LEASED)


@dataclass(eq=False)
class _Waiter:
    devices: list[Device]
    rank: Rank
    allow_busy: bool
    count: int
    claim: Claim | None
    hopeful: bool = True
    """Enough of its devices will come free. If not, it must not keep the rest idle."""

    def would_take(self, device: Device, idle: bool) -> bool:
        return self.hopeful and device in self.devices and (idle or self.allow_busy)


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
        rank: Rank = (),
        allow_busy: bool = False,
        count: int = 1,
    ) -> Iterator[Lease]:
        """Waits for `count` of `devices`, and holds none until it has all.

        The least rank goes first. A job's is its priority, negated, and then the time when it was made.
        `on_wait` gets the reason, and may raise.
        """
        rank = rank or (0, time.time())
        claim = Claim(self._settings.lease_dir, rank, [*map(self._lock_name, devices)]) if count > 1 else None
        waiter = _Waiter(devices, rank, allow_busy, count, claim)
        with self._changed:
            self._waiters.append(waiter)
        try:
            while isinstance(outcome := self._take(waiter, holder), str):
                if claim:
                    (claim.stake if waiter.hopeful else claim.withdraw)()
                on_wait(outcome)
                with self._changed:
                    self._changed.wait(POLL_S)
        finally:
            with self._changed:
                self._waiters.remove(waiter)
            if claim:
                claim.withdraw()
        try:
            for part in outcome.parts:
                if part.lock:
                    part.lock.announce(holder)
            yield outcome
        finally:
            with self._changed:
                for part in outcome.parts:
                    if part.lock:
                        part.lock.release(used=True)
                    del self._held[part.device.uuid]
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
            gpus, directory = self.inventory.gpus, self._settings.lease_dir
            claimed = claimed_ahead_of(waiter.rank, directory) if gpus else set()
            reasons, choices, lost = {}, [], 0
            for device in waiter.devices:
                if claimed and self._lock_name(device) in claimed:  # Even a look would take its lock.
                    reasons[device.uuid] = AHEAD
                    continue
                status = self.status(device)
                lost += _is_set_aside(status) or not (comes_free(status) or waiter.allow_busy)
                if any(other.would_take(device, status.idle) for other in ahead):
                    reasons[device.uuid] = AHEAD if status.idle else status.reason
                elif status.idle or (waiter.allow_busy and not status.reason.startswith(LEASED)):
                    choices.append((status.idle, device))
                else:
                    reasons[device.uuid] = status.reason
            waiter.hopeful = waiter.count == 1 or len(waiter.devices) - lost >= waiter.count
            # Even a job that will share takes an idle GPU if there is one.
            choices.sort(key=lambda choice: not choice[0])
            taken: list[Lease] = []
            with ExitStack() as undo:
                for _, device in choices if len(choices) >= waiter.count else ():
                    if isinstance(outcome := self._try(device, holder, waiter.allow_busy), str):
                        reasons[device.uuid] = outcome
                        continue
                    taken.append(outcome)
                    if outcome.lock:
                        undo.callback(outcome.lock.release, used=False)
                    if len(taken) == waiter.count:
                        undo.pop_all()
                        self._held |= {lease.device.uuid: lease for lease in taken}
                        return replace(taken[0], others=tuple(taken[1:]))
            said = [
                f"{_label(each)}: {reasons[each.uuid]}" for each in waiter.devices if each.uuid in reasons
            ]
            free = f"{len(waiter.devices) - len(said)} of the {waiter.count} GPUs that it needs can be had"
            return "; ".join([free, *said] if waiter.count > 1 else said)

    def _lock_name(self, device: Device) -> str:
        return GpuLock(self._settings.lease_dir, device.uuid).name

    def _try(self, device: Device, holder: str, allow_busy: bool) -> Lease | str:
        """A lease, whose lock the caller must release, or the reason why there is none."""
        if held := self._held.get(device.uuid):
            return LEASED + held.holder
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
            return LEASED + lock.holder()
        covered = frozenset(pid for pid in usage.processes or () if descends_from(pid, lock.outer_holders))
        reason = busy_reason(usage, self._settings, own=covered, just_released=lock.just_released())
        if reason and not allow_busy:
            lock.release(used=False)
            return reason
        return Lease(device, holder, lock, covered)


def _is_set_aside(status: DeviceStatus) -> bool:
    return status.reason.startswith("set aside")


def _label(device: Device) -> str:
    return "the CPU" if device.vendor == "cpu" else f"GPU {device.index} ({device.name})"
