"""Programs written against the inner modules of release 0.1.0. They pass on that release too."""

import threading
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
from kernelyard.run.control import Control
from kernelyard.run.job import run_job
from kernelyard.run.probes import Probes
from kernelyard.run.stages import Stages
from kernelyard.run.verdict import judge

from kernelyard.builder import BuildError
from kernelyard.errors import Cancelled, JobStopped
from kernelyard.gpus import Leases, match
from kernelyard.run.peaks import Peaks
from kernelyard.run.runners.process import ProcessRunner
from kernelyard.schema import Job, Request
from kernelyard.settings import Settings
from tests.jobs import source

# Each line has a module, and the public names that it defined in the release.
LINES = Path(__file__).with_name("released_names.txt").read_text().splitlines()
NAMES = {module: names for module, *names in map(str.split, LINES)}


@pytest.mark.parametrize("module", NAMES)
def test_every_name_is_where_it_was(module):
    assert not [name for name in NAMES[module] if not hasattr(import_module(module), name)]


def a_job():
    code = source(right="pass", wrong="x = x + 1")
    return Job(kind="test", request=Request(suite="suite.py", source=code, device="cpu"))


@pytest.fixture
def states():
    """Of the control's own job, at each update."""
    return []


@pytest.fixture
def control(tmp_path, states):
    job, settings = a_job(), Settings(max_wait_s=120)
    return Control(job, settings, tmp_path / "log", threading.Event(), lambda _: states.append(job.state))


@pytest.fixture
def runner(control):
    with closing(ProcessRunner(control.settings, preload=False, cpu_only=False)) as runner:
        yield runner


def statuses(job):
    return {row.impl: row.status for row in job.rows}


def test_run_job_fills_in_its_controls_job(control, states, runner, tmp_path):
    job = run_job(Leases(control.settings), runner, Peaks(tmp_path), control, tmp_path)
    assert job is control.job
    assert {"building", "running"} <= set(states)
    assert (job.state, statuses(job)) == ("failed", {"right": "ok", "wrong": "wrong"})
    assert judge(job) == job.error


def test_a_job_is_run_stage_by_stage(control, runner, tmp_path_factory):
    leases, job_dir = Leases(control.settings), tmp_path_factory.mktemp("job")
    devices = match("cpu", leases.inventory.devices)
    stages = Stages(leases, runner, control, job_dir)
    stages.build(devices[0], job_dir)
    with control.waiting() as wait, leases.hold(devices, "a test", wait) as lease:
        assert stages.measure(lease).kind == "check"
    assert statuses(control.job) == {"right": "ok", "wrong": "wrong"}


@pytest.mark.gpu
def test_probes_measure_the_peaks(control, runner, tmp_path_factory):
    leases, job_dir = Leases(control.settings), tmp_path_factory.mktemp("job")
    devices, peaks = match("auto", leases.inventory.devices), Peaks(job_dir)
    probes = Probes(leases, runner, peaks, control, job_dir, devices)
    with control.waiting() as wait, leases.hold(devices, "a test", wait) as lease:
        probes.measure(lease)
    assert peaks.recall(lease.device)["launch_us"] > 0


def test_a_control_reports_and_stops(tmp_path):
    updates, cancel = [], threading.Event()
    control = Control(a_job(), Settings(), tmp_path / "log", cancel, updates.append)
    control.enter("building")
    for _ in range(2):
        control.warn("mind this")
    control.aside(Request()).note("beside it")
    assert [job.state for job in updates] == ["building"]
    assert control.job.warnings == ["mind this"]
    assert control.log.read_text() == "[kernelyard] mind this\n[kernelyard] beside it\n"
    cancel.set()
    with pytest.raises(Cancelled):
        control.checkpoint()


def test_the_command_line_runs_a_job_here_and_there(tmp_path, monkeypatch):
    from kernelyard.cli.running import run_here, run_there
    from tests.serving import Server

    assert run_here(a_job(), tmp_path).state == "failed"
    with Server(tmp_path / "server") as server:
        monkeypatch.setenv("KERNELYARD_TOKEN", server.token)
        assert statuses(run_there(a_job(), tmp_path, server.url)) == {"right": "ok", "wrong": "wrong"}


def test_kernels_are_found_in_a_sources_own_files(tmp_path):
    from kernelyard.builder.bare import local_files
    from kernelyard.builder.declarations import find_kernels

    (tmp_path / "a.cu").write_text('#include "b.h"\n#include <elsewhere.h>\n')
    (tmp_path / "b.h").touch()
    files = local_files(tmp_path / "a.cu", [])
    assert [file.name for file in files] == ["a.cu", "b.h"]
    kernel = '# 1 "{}"\n__attribute__((global)) void {}() {{}}\n'.format
    code = kernel(files[1], "own") + kernel("/elsewhere.h", "foreign")
    assert [found.name for found in find_kernels(code, files)] == ["own"]


def test_a_failed_build_stops_the_job():
    from kernelyard.worker.building import compiling

    with pytest.raises(JobStopped, match="no compiler") as stopped, compiling():
        raise BuildError("no compiler")
    assert stopped.value.kind == "build"
