"""The workers that run a job under its lease: one for each version, replaced when they are spoiled."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from kernelyard.gpus import Lease, Watch
from kernelyard.run.events import Emit, Warned
from kernelyard.run.runners.base import STEADY_HEAP
from kernelyard.run.workers import CodeVersion, Launcher, Worker


@dataclass
class WorkerGroup:
    versions: list[CodeVersion]
    lease: Lease
    launcher: Launcher
    timed: bool
    watches: list[Watch]
    """One for each GPU, if the task is watched."""
    wait_until_idle: Callable[[], None]
    emit: Emit
    _workers: dict[CodeVersion, Worker] = field(default_factory=dict)
    _running: ExitStack = field(default_factory=ExitStack)

    @property
    def watch(self) -> Watch | None:
        """That of the first GPU, which is a suite's only one."""
        return next(iter(self.watches), None)

    def ask(self, version: CodeVersion, op: str, **args: Any) -> Any:
        return self._workers[version].ask(op, **args)

    def restart(self) -> None:
        self.close()
        for version in self.versions:
            self.start(version)

    def start(self, version: CodeVersion) -> None:
        """For a version that has no worker, or whose worker has died."""
        heap = STEADY_HEAP if self.timed and self.lease.device.vendor == "cpu" else {}
        worker = self.launcher.start(replace(version, env=heap | version.env), self.lease)
        self._workers[version] = self._running.enter_context(worker)

    def open(self, version: CodeVersion) -> None:
        """Has a worker open the device. One at a time, so that the watch can tell which process is which."""
        with self.watch.admitting(self._workers[version].pid) if self.watch else nullcontext():
            if self.lease.others:
                vendor, uuids = self.lease.device.vendor, [part.device.uuid for part in self.lease.parts]
                self.ask(version, "kernelyard.worker.several_gpus:open_all", vendor=vendor, uuids=uuids)
            else:
                paired = len(self.versions) > 1
                self.ask(version, "open", device=self.lease.device, timed=self.timed, paired=paired)
        if self.watch and self.watch.blind_spot:
            self.emit(Warned(self.watch.blind_spot))

    def follow(self, version: CodeVersion) -> None:
        """In place of `open`, for a worker whose children open the device as they like."""
        for watch in self.watches:
            watch.follow(self._workers[version].pid)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.hang_up()  # Closing a context is slow, so let them do it together.
        self._workers.clear()
        self._running.close()

    def outwait_neighbour(self) -> None:
        """Keeps the lease, but leaves the GPU, so that idleness is judged as it was at the start."""
        self.close()
        self.wait_until_idle()
        if self.watch:
            self.watch.clear()
