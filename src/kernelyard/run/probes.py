"""Runs the `peak` suite ahead of a GPU's first timed job. It is not that job's time, nor its failure."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernelyard.errors import JobStopped
from kernelyard.gpus import Lease, Leases
from kernelyard.run.control import Control
from kernelyard.run.peaks import Peaks
from kernelyard.run.runners.base import Runner
from kernelyard.run.stages import Stages
from kernelyard.schema import Device, Request

REQUEST = Request(suite="peak", modes=["cold"], timeout_s=600)


class Probes:
    """Making one builds the probes, before the lease is taken."""

    def __init__(
        self,
        leases: Leases,
        runner: Runner,
        peaks: Peaks,
        control: Control,
        job_dir: Path,
        devices: list[Device],
    ) -> None:
        self._peaks = peaks
        self._control = control
        self._aside = control.aside(REQUEST)
        self._stages = Stages(leases, runner, self._aside, job_dir, name="peak")
        with self._sparing_the_job(devices):
            self._stages.build(devices[0], job_dir, ExitStack())

    def measure(self, lease: Lease) -> None:
        if self._peaks.wanted(lease.device):
            self._control.note("measuring this GPU's peaks, once for this driver")
            self._aside.restart_clock()  # It ran on while the job waited for the lease.
            with self._sparing_the_job([lease.device]):
                self._stages.measure(lease)
                self._peaks.keep(lease.device, self._aside.job.rows)

    @contextmanager
    def _sparing_the_job(self, devices: list[Device]) -> Iterator[None]:
        with self._control.clock_stopped():
            try:
                yield
            except (JobStopped, OSError) as fault:
                self._control.note(
                    f"the peaks cannot be measured, so rows will have no share of them: {fault}"
                )
                for device in devices:
                    self._peaks.give_up(device)
