"""Jobs beside other users of the GPU: first on a fake card, then on a real one."""

import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from kernelyard.gpus import pinning
from kernelyard.node import Node
from kernelyard.run.workers import Worker
from kernelyard.settings import Settings
from tests.gpus.fake_nvml import Card, install
from tests.jobs import run, source
from tests.serving import until

STRANGER = 4_000_000
FAKE_GPU = {"source": source({"n": [8, 16]}, add="pass"), "device": "cuda", "modes": ["call"]}


class Rig:
    """Real workers that compute on the CPU, while the fake card lists them as a driver would."""

    def __init__(self, node, card):
        self.node, self.card = node, card
        self.listed_as = lambda worker: worker.pid
        self.on_sample = lambda: None
        self.cases_begun = 0

    def ask(self, real_ask, worker, op, **args):
        if op == "open":
            args["device"] = self.node.devices[-1]
            if pid := self.listed_as(worker):
                self.card.compute[pid] = 500
        self.cases_begun += op == "begin"
        if op == "sample":
            self.on_sample()
        return real_ask(worker, op, **args)

    def run(self, **fields):
        self.reasons = []
        return run(self.node, on_update=self._neighbours_leave, **FAKE_GPU | fields)[0]

    def _neighbours_leave(self, job):
        if job.waiting:
            self.reasons.append(job.waiting)
            self.card.compute.pop(STRANGER, None)
            self.card.unlisted_mib = 0


@pytest.fixture(scope="module")
def fake_node(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        install(patch, [Card("GPU-aaaa")])
        directory = tmp_path_factory.mktemp("fake")
        (directory / "peaks").mkdir()
        (directory / "peaks/GPU-aaaa-580.0.json").write_text('{"gbps": 3000, "bf16": 800}')
        node = Node(Settings(lease_dir=directory / "leases", cache_dir=directory, max_wait_s=1))
    with node:
        yield node


@pytest.fixture
def rig(fake_node, monkeypatch):
    rig = Rig(fake_node, install(monkeypatch, [Card("GPU-aaaa")])[0])
    real_ask, real_exit = Worker.ask, Worker.__exit__

    def leave(worker, *details):
        real_exit(worker, *details)
        rig.card.compute.pop(rig.listed_as(worker), None)

    monkeypatch.setattr(Worker, "ask", lambda worker, op, **args: rig.ask(real_ask, worker, op, **args))
    monkeypatch.setattr(Worker, "__exit__", leave)
    monkeypatch.setattr("kernelyard.gpus.watch.in_container", lambda: False)
    return rig


def once(action):
    pending = [action]
    return lambda: pending and pending.pop()()


def test_a_job_waits_for_a_busy_gpu_and_says_why(rig):
    rig.card.compute[STRANGER] = 500
    job = rig.run()
    assert rig.reasons == [f"GPU 0 (Fake H100): in use by process {STRANGER}"]
    assert (job.state, job.warnings, job.waiting) == ("passed", [], None)
    assert job.environment["driver"] == "580.0"


def test_a_rate_is_a_share_of_the_nearer_of_this_gpus_peaks(rig):
    prelude = """
        for name, cost in {
            "memory": {"bytes": 3e6, "flops": 1e3, "precision": "bf16"},
            "matrix": {"bytes": 1, "flops": 8e8, "precision": "bf16"},
            "float32": {"flops": 8e8},
        }.items():
            suite.impl(name, cost=lambda cost=cost: cost)(lambda x: x + x)
    """
    memory, matrix, float32 = (row.timings["call"] for row in rig.run(source=source(prelude=prelude)).rows)
    assert memory.peak_share == pytest.approx(1 / memory.median_us)
    assert matrix.peak_share == pytest.approx(1 / matrix.median_us)
    assert (float32.peak_share, bool(float32.tflops)) == (None, True)
    assert rig.node.statuses()[0].peaks == {"gbps": 3000, "bf16": 800}


@pytest.mark.parametrize(("built_for", "toolkit"), [("sm_90", "at hand"), ("compute_80", "rebuilt")])
def test_a_build_for_an_older_gpu_does_not_save_the_job_its_own(rig, monkeypatch, built_for, toolkit):
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(rig.node._settings.cache_dir))
    at_hand = SimpleNamespace(archs=(built_for,), toolkit_version="at hand")
    monkeypatch.setattr("kernelyard.tasks.suite.building.find_extension", lambda target: at_hand)
    ask = Worker.ask
    monkeypatch.setattr(
        Worker,
        "ask",
        lambda worker, op, **args: (
            {"facts": {"toolkit": "rebuilt"}} if op == "build" else ask(worker, op, **args)
        ),
    )
    job = rig.run(source=None, suite="rmsnorm", impls=["torch"], params={"hidden": [8], "batch": [1]})
    assert (job.state, job.environment["toolkit"]) == ("passed", toolkit)


def test_a_job_gives_up_on_a_gpu_that_stays_busy_and_waiting_is_not_its_timeout(rig):
    rig.card.utilization = 90
    rig.node._settings.lease_dir.joinpath("GPU-aaaa.released").unlink(missing_ok=True)
    job = rig.run(timeout_s=0.9)
    assert (job.state, job.error.kind, job.rows) == ("error", "busy", [])


@pytest.mark.parametrize("in_container", [False, True], ids=["own pids", "host pids"])
def test_a_neighbour_causes_a_new_measurement_of_that_case_alone(rig, in_container):
    if in_container:
        rig.listed_as = lambda worker: worker.pid + 5_000_000
    rig.on_sample = once(lambda: rig.card.compute.update({STRANGER: 500}))
    job = rig.run()
    assert (job.state, rig.cases_begun) == ("passed", 3)
    assert [row.warnings for row in job.rows] == [
        [f"measured again, because process {STRANGER} used the GPU"],
        [],
    ]


def test_timings_beside_a_persistent_neighbour_are_never_reported(rig):
    rig.on_sample = lambda: rig.card.compute.update({STRANGER: 500})
    job = rig.run()
    assert (job.state, job.error.kind, job.rows, rig.cases_begun) == ("error", "busy", [], 4)


def test_a_neighbour_outside_our_container_shows_by_its_memory(rig, monkeypatch):
    monkeypatch.setattr("kernelyard.gpus.watch.in_container", lambda: True)
    rig.on_sample = once(lambda: setattr(rig.card, "unlisted_mib", 600))
    job = rig.run()
    assert "not listed took 600 MiB" in job.rows[0].warnings[0]
    assert "only this container's processes" in job.warnings[0]


@pytest.mark.parametrize("neighbour", [False, True])
def test_a_command_is_told_from_a_neighbour(rig, tmp_path, neighbour):
    pid, gate = tmp_path / "pid", tmp_path / "gate"
    script = f"echo $$ > {pid}; until [ -e {gate} ]; do sleep 0.02; done"

    def use_the_gpu():
        own = int(until(lambda: pid.exists() and pid.read_text()))
        rig.card.compute.update({own: 500} | ({STRANGER: 500} if neighbour else {}))
        time.sleep(0.2)
        rig.card.compute.clear()
        gate.touch()

    threading.Thread(target=use_the_gpu, daemon=True).start()
    job, _ = run(rig.node, "test", **FAKE_GPU, suite="rmsnorm", command=["sh", "-c", script])
    assert job.state == "passed"
    assert [f"process {STRANGER} used the GPU" in warning for warning in job.warnings] == [True] * neighbour


def test_a_command_that_the_driver_never_lists_says_so(rig):
    job, _ = run(rig.node, "test", **FAKE_GPU, suite="rmsnorm", command=["true"])
    assert (job.state, "would have gone unseen" in job.warnings[0]) == ("passed", True)


def test_a_blind_watch_says_so(rig):
    rig.listed_as = lambda worker: None
    assert "would have gone unseen" in rig.run().warnings[0]


def test_a_shared_job_is_marked_and_throttling_is_flagged(rig):
    rig.card.compute[STRANGER] = 500
    rig.card.throttles = 0x04
    job = rig.run(allow_busy=True, source=source(add="time.sleep(0.001)"))
    assert (job.state, rig.reasons) == ("passed", [])
    assert job.warnings[0].startswith("SHARED GPU")
    assert "power cap" in job.rows[0].warnings[0]


def test_a_gpu_that_is_lost_in_mid_job_is_the_services_fault(rig):
    rig.on_sample = lambda: setattr(rig.card, "lost", True)
    job = rig.run()
    assert (job.state, job.error.kind) == ("error", "device")
    assert "set aside" in rig.node.statuses()[0].reason


NEIGHBOUR = """
import sys, torch
print("imported", flush=True)
sys.stdin.readline()
x = torch.ones(1 << 26, device="cuda")
print("running", flush=True)
while True:
    x.mul_(1).sum().item()
"""


@pytest.fixture
def neighbour(node):
    """Starts to use the GPU when it is sent a line."""
    command, env = [sys.executable, "-c", NEIGHBOUR], os.environ | pinning(node.devices[0])
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
        stack.callback(process.kill)
        process.stdout.readline()
        yield process


def run_beside(node, neighbour, on_running=lambda: None):
    reasons = []

    def on_update(job):
        if job.waiting:
            reasons.append(job.waiting)
            threading.Timer(0.5, neighbour.kill).start()
        elif job.progress:
            on_running()

    code = source({"n": [1 << 20, 1 << 22, 1 << 24]}, prelude="time.sleep(0.3)", add="pass")
    return run(node, source=code, device=node.devices[0].uuid, on_update=on_update)[0], reasons


def start(neighbour):
    neighbour.stdin.write(b"\n")
    neighbour.stdout.readline()


@pytest.mark.gpu
def test_a_real_neighbour_makes_a_job_wait(node, neighbour):
    start(neighbour)
    until(lambda: not node.statuses()[0].idle)
    job, reasons = run_beside(node, neighbour)
    assert "in use by process" in reasons[0] or "utilisation" in reasons[0]
    assert (job.state, job.warnings) == ("passed", [])


@pytest.mark.gpu
def test_a_real_neighbour_in_mid_job_causes_a_new_measurement(node, neighbour):
    job, reasons = run_beside(node, neighbour, once(lambda: start(neighbour)))
    assert job.state == "passed"
    assert "in use by process" in reasons[0]
    assert any("measured again" in warning for row in job.rows for warning in row.warnings)
