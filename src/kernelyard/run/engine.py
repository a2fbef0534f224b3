"""The stages of a job: build, lease, execute. The CLI and the service both come through here."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernelyard.errors import Cancelled, DeviceError, JobStopped, Refused, blame
from kernelyard.gpus import Lease, Leases, Watch, match
from kernelyard.gpus.inventory import groups_of, require_enough
from kernelyard.gpus.lease import POLL_S
from kernelyard.run.events import Changed, Emit, Learned, Noted, Warned, apply
from kernelyard.run.group import WorkerGroup
from kernelyard.run.limits import Limits
from kernelyard.run.peaks import Peaks
from kernelyard.run.runners.base import Runner
from kernelyard.run.task import Task
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion, Launcher
from kernelyard.schema import Device, Error, ErrorKind, Job, State
from kernelyard.settings import Settings

SHARED = "SHARED GPU: the job ran with allow_busy, so other work may have disturbed every figure."
RUNNING = Changed({"state": State.RUNNING, "waiting": None})


@dataclass(frozen=True)
class Engine:
    """For one job."""

    settings: Settings
    leases: Leases
    runner: Runner
    peaks: Peaks
    job_dir: Path
    uploads: Path
    limits: Limits
    emit: Emit

    def run(self, task: Task, probe: Task, holder: str, created: float) -> Error | None:
        """`probe` measures a GPU's peaks, ahead of its first timed job."""
        request = task.request
        devices = self._alike(task.selector, request.gpus)
        self.emit(Changed({"state": State.BUILDING}))
        with ExitStack() as held:
            versions = self.build(task, devices[0], held)
            if not task.leased:
                self.emit(RUNNING)
                return self.execute(task, versions, Lease(devices[0], holder))  # With no lock.
            probe_versions = None
            if task.timed and not request.allow_busy and any(map(self.peaks.wanted, devices)):
                probe_versions = self.build_probe(probe, devices, held)
            with waiting(self.limits, self.settings.max_wait_s, self.emit) as wait:
                rank = (-request.priority, created)
                hold = self.leases.hold(
                    devices, holder, wait, rank=rank, allow_busy=request.allow_busy, count=request.gpus
                )
                lease = held.enter_context(hold)
            leased = [part.device for part in lease.parts]
            self.emit(Changed({"device": lease.device, "devices": leased if lease.others else []}))
            self.emit(Noted(f"running on {', '.join(f'{each.name} ({each.uuid})' for each in leased)}"))
            self.emit(RUNNING)
            self.measure_peaks(probe, probe_versions, lease)
            lease.device = lease.device.model_copy(update={"peaks": self.peaks.recall(lease.device)})
            self.emit(Changed({"device": lease.device}))
            try:
                return self.execute(task, versions, lease)
            except JobStopped as stop:
                if stop.kind is ErrorKind.DEVICE:
                    for device in leased:
                        self.leases.set_aside(device, str(stop))
                raise

    @property
    def _launcher(self) -> Launcher:
        return Launcher(self.runner, self.job_dir, self.limits, self.settings.memory_limit_mib)

    def build(self, task: Task, device: Device, held: ExitStack) -> list[CodeVersion]:
        builder = Builder(self._launcher, self.settings, device, self.uploads, held, self.emit)
        return task.build(builder, self.emit)

    def build_probe(self, probe: Task, devices: list[Device], held: ExitStack) -> list[CodeVersion] | None:
        versions = None
        with self._aside(probe, devices) as (engine, _):
            versions = engine.build(probe, devices[0], held)
        return versions

    def measure_peaks(self, probe: Task, versions: list[CodeVersion] | None, lease: Lease) -> None:
        if versions and self.peaks.wanted(lease.device):
            self.emit(Noted("measuring this GPU's peaks, once for this driver"))
            with self._aside(probe, [lease.device]) as (engine, results):
                engine.execute(probe, versions, lease)
                self.peaks.keep(lease.device, results.rows)

    def execute(self, task: Task, versions: list[CodeVersion], lease: Lease) -> Error | None:
        if lease.lock:
            self.emit(Learned({"driver": lease.device.driver}))
            if task.request.allow_busy:
                self.emit(Warned(SHARED))
        watched = lease.parts if lease.lock and task.watched else ()
        watches = [Watch(self.leases.inventory, part, self.settings) for part in watched]
        outwait = partial(self._outwait_neighbour, lease)
        workers = WorkerGroup(versions, lease, self._launcher, task.timed, watches, outwait, self.emit)
        with ExitStack() as watching:
            for watch in watches:
                watching.enter_context(watch)
            with closing(workers):
                error = task.run(workers, self.emit)
        if workers.watch:
            self.emit(Learned({"clocks_mhz": workers.watch.clocks_mhz()}))
        return error

    def _alike(self, selector: str, count: int) -> list[Device]:
        """Those that one build serves: of one architecture, and one with enough idle if there is a choice."""
        try:
            require_enough(count, selector, [self.leases.inventory.devices])
        except Refused as refusal:  # They were there when the job was accepted.
            raise DeviceError(refusal) from refusal
        groups = groups_of(count, match(selector, self.leases.inventory.devices))
        if len(groups) == 1:
            return groups[0]
        return max(groups, key=lambda group: sum(self.leases.status(each).idle for each in group) >= count)

    def _outwait_neighbour(self, lease: Lease) -> None:
        with waiting(self.limits, self.settings.max_wait_s, self.emit) as wait:
            while reason := self.leases.busy_reason(lease):
                wait(f"{lease.device.name}: {reason}")
                time.sleep(POLL_S)
        self.emit(RUNNING)

    @contextmanager
    def _aside(self, probe: Task, devices: list[Device]) -> Iterator[tuple["Engine", Job]]:
        """An engine for the probe, and the job that it fills. It is not this job's time, nor its failure."""
        results = Job(kind="bench", request=probe.request)
        limits = Limits(self.limits.cancel, probe.request.timeout_s, self.limits.log)
        (job_dir := self.job_dir / "peak").mkdir(exist_ok=True)
        with self.limits.clock_stopped():
            try:
                yield replace(self, job_dir=job_dir, limits=limits, emit=partial(apply, results)), results
            except (JobStopped, OSError) as fault:
                self.emit(Noted(f"the peaks cannot be measured, so rows will have no share of them: {fault}"))
                if blame(fault).kind is not ErrorKind.BUSY:  # A neighbour may be gone by the next job.
                    for device in devices:
                        self.peaks.give_up(device)


@contextmanager
def waiting(limits: Limits, max_wait_s: float, emit: Emit) -> Iterator[Callable[[str], None]]:
    """Gives a function to call, with the reason, while there is no idle GPU. The timeout stands still."""
    start = said_at = time.monotonic()
    said = None

    def wait(reason: str) -> None:
        nonlocal said, said_at
        if limits.cancel.is_set():
            raise Cancelled
        if time.monotonic() - start > max_wait_s:
            raise JobStopped(ErrorKind.BUSY, f"gave up after {max_wait_s:g} s: {reason}")
        if not said:
            emit(Noted(f"waiting: {reason}"))
        if not said or (reason != said and time.monotonic() - said_at > 1):
            said, said_at = reason, time.monotonic()
            emit(Changed({"state": State.QUEUED, "waiting": reason}))

    with limits.clock_stopped():
        yield wait
