"""One job: source, build, lease, measurement, verdict. The CLI and the service both come through here."""

import traceback
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

from kernelyard.errors import Cancelled, JobStopped, Refused
from kernelyard.gpus import DeviceError, Leases, match
from kernelyard.run.control import Control
from kernelyard.run.directories import job_directory
from kernelyard.run.peaks import Peaks
from kernelyard.run.probes import Probes
from kernelyard.run.runners.base import Runner
from kernelyard.run.stages import Stages
from kernelyard.schema import Device, Error, ErrorKind, Job, State, now


def run_job(leases: Leases, runner: Runner, peaks: Peaks, control: Control, uploads: Path) -> Job:
    """Blocks until the job has ended, and returns it. Whatever goes wrong is in the job, not raised."""
    job = control.job
    job.started_at = now()
    control.note(f"job {job.id}")
    try:
        job.environment = {"kernelyard": version("kernelyard")} | runner.describe()
        with job_directory(control.settings.work_dir, job.id) as job_dir, ExitStack() as caches:
            job.error = _run(leases, runner, peaks, control, uploads, job_dir, caches)
    except Cancelled:
        job.state = State.CANCELLED
    except JobStopped as stop:
        job.error = Error(kind=stop.kind, message=str(stop))
    except (DeviceError, Refused) as error:
        job.error = Error(kind=ErrorKind.DEVICE, message=str(error))
    except Exception as error:
        control.note(traceback.format_exc())
        job.error = Error(kind=ErrorKind.SERVICE, message=f"{type(error).__name__}: {error}")
    if job.state is not State.CANCELLED:
        job.state = ErrorKind(job.error.kind).state if job.error else State.PASSED
    job.waiting, job.ended_at = None, now()
    control.trim_log()
    control.note(f"{job.state}: {job.error.message}" if job.error else job.state)
    return job


def _run(
    leases: Leases,
    runner: Runner,
    peaks: Peaks,
    control: Control,
    uploads: Path,
    job_dir: Path,
    caches: ExitStack,
) -> Error | None:
    job, request = control.job, control.job.request
    devices = _alike(match(request.device, leases.inventory.devices), leases)
    control.enter(State.BUILDING)
    stages = Stages(leases, runner, control, job_dir)
    stages.build(devices[0], uploads, caches)
    probes = None
    if job.kind == "bench" and not request.allow_busy and any(map(peaks.wanted, devices)):
        probes = Probes(leases, runner, peaks, control, job_dir, devices)

    with ExitStack() as held:
        with control.waiting() as wait:
            rank = (-request.priority, job.created_at.timestamp())
            hold = leases.hold(devices, f"job {job.id}", wait, rank=rank, allow_busy=request.allow_busy)
            lease = held.enter_context(hold)
        job.device = lease.device
        control.note(f"running on {lease.device.name} ({lease.device.uuid})")
        control.enter(State.RUNNING)
        if probes:
            probes.measure(lease)
        job.device = lease.device = lease.device.model_copy(update={"peaks": peaks.recall(lease.device)})
        try:
            return stages.measure(lease)
        except JobStopped as stop:
            if stop.kind is ErrorKind.DEVICE:
                leases.set_aside(lease.device, str(stop))
            raise


def _alike(devices: list[Device], leases: Leases) -> list[Device]:
    """Those that one build serves: of one architecture, and one with an idle GPU if there is a choice."""
    first = devices[0]
    if any(device.arch != first.arch for device in devices):
        first = max(devices, key=lambda device: leases.status(device).idle)
    return [device for device in devices if device.arch == first.arch]
