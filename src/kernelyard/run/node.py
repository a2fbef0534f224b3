"""This machine, as a place to run jobs."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from kernelyard.gpus import Leases
from kernelyard.run.control import Control
from kernelyard.run.directories import remove_abandoned
from kernelyard.run.job import run_job
from kernelyard.run.peaks import Peaks
from kernelyard.run.runners.base import Runner
from kernelyard.run.runners.process import ProcessRunner
from kernelyard.schema import Device, DeviceStatus, Job
from kernelyard.settings import Settings, require_writable


class Node:
    """Safe to share among threads. Raises Refused if the machine is not fit to run jobs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        require_writable(settings.cache_dir, "cache")
        require_writable(settings.work_dir, "work")
        remove_abandoned(settings.work_dir)
        self._leases = Leases(settings)
        self.devices = self._leases.inventory.devices
        self._peaks = Peaks(settings.cache_dir)
        self._runner = _make_runner(settings, self.devices)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def statuses(self) -> list[DeviceStatus]:
        return self._peaks.added_to(self._leases.statuses())

    def run(
        self, job: Job, *, log: Path, uploads: Path, cancel: threading.Event, on_update: Callable[[Job], None]
    ) -> Job:
        """Returns the ended job. `on_update` gets a copy whenever its state, reason or progress changes."""
        control = Control(job.model_copy(deep=True), self._settings, log.absolute(), cancel, on_update)
        return run_job(self._leases, self._runner, self._peaks, control, uploads)


def _make_runner(settings: Settings, devices: list[Device]) -> Runner:
    if settings.runner == "docker":
        from kernelyard.run.runners.docker import DockerRunner

        return DockerRunner(settings)
    vendors = {device.vendor for device in devices}
    # Forking after `import torch` is untried on ROCm.
    return ProcessRunner(settings, preload="rocm" not in vendors, cpu_only=vendors == {"cpu"})
