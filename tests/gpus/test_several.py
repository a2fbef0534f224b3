"""Leases of several GPUs: fake cards, and real locks. Two `Leases` share only files, as two processes do."""

import json
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kernelyard.cli import app
from kernelyard.errors import JobStopped, Refused
from kernelyard.gpus import Leases
from kernelyard.node import Node
from kernelyard.schema import Request
from kernelyard.settings import Settings
from kernelyard.tasks import validate
from tests.gpus.fake_nvml import Card, install
from tests.gpus.test_leases import WouldWait, hold
from tests.jobs import run

COMMAND = {"command": ["true"], "source": {"files": {"a": ""}}}


@pytest.fixture
def cards(monkeypatch):
    monkeypatch.setattr("kernelyard.gpus.lease.POLL_S", 0.005)
    return install(monkeypatch, [Card(f"GPU-{letter * 4}") for letter in "abc"])


@pytest.fixture
def settings(cards, tmp_path):
    return Settings(lease_dir=tmp_path / "leases")


def uuids(lease):
    return [part.device.uuid for part in lease.parts]


def test_a_job_has_all_of_its_gpus_or_none(cards, settings):
    leases, other = Leases(settings), Leases(settings)
    cards[1].utilization = 90
    with hold(leases, "auto", count=2) as lease:
        assert uuids(lease) == ["GPU-aaaa", "GPU-cccc"]
        assert [status.reason for status in other.statuses()[:3:2]] == ["leased to a test"] * 2

    def holds_none(reason):
        assert [status.idle for status in other.statuses()[:3]] == [True, False, True]
        raise WouldWait(reason)

    with pytest.raises(WouldWait, match="2 of the 3"), hold(leases, "auto", holds_none, count=3):
        pass


@pytest.mark.parametrize("same_process", [True, False])
def test_later_jobs_do_not_pass_one_that_waits_unless_it_cannot_be_served(cards, settings, same_process):
    leases, first = Leases(settings), ExitStack()
    other = leases if same_process else Leases(settings)

    def meanwhile():
        """A step each time that the job of three GPUs has found that it must wait."""
        with pytest.raises(WouldWait, match="another job is ahead"), hold(other, "auto"):
            pass
        with hold(other, "auto", rank=(-1, time.time())):
            pass
        cards[2].compute[4_000_000] = 500
        yield
        with hold(other, "auto") as lease:
            assert uuids(lease) == ["GPU-bbbb"]
        cards[2].compute.clear()
        first.close()
        yield

    first.enter_context(hold(other, "GPU-aaaa"))
    steps = meanwhile()
    with hold(leases, "auto", lambda _: next(steps), count=3) as lease:
        assert len(lease.parts) == 3
    assert not list(settings.lease_dir.glob("*.claim*"))


def test_the_claim_of_a_killed_process_is_void(settings):
    leases = Leases(settings)
    (claim := settings.lease_dir / "0.claim").write_text(json.dumps([[0, 0], ["GPU-aaaa"]]))
    with hold(leases, "GPU-aaaa"):
        assert not claim.exists()


@pytest.mark.slow
def test_jobs_of_any_size_and_rank_all_run_and_never_share(settings):
    rng, processes = random.Random(0), [Leases(settings) for _ in range(3)]
    in_use, deadline = {f"GPU-{letter * 4}": threading.Lock() for letter in "abc"}, time.monotonic() + 60

    def patient(reason):
        assert time.monotonic() < deadline, reason

    def job(leases, count, priority):
        with hold(leases, "auto", patient, count=count, rank=(priority, time.time())) as lease:
            assert all(in_use[uuid].acquire(blocking=False) for uuid in uuids(lease))
            time.sleep(0.005)
            for uuid in uuids(lease):
                in_use[uuid].release()
            return len(lease.parts)

    jobs = [(rng.choice(processes), rng.randint(1, 3), rng.randint(-1, 1)) for _ in range(30)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(job, *zip(*jobs, strict=True))) == [count for _, count, _ in jobs]


def test_a_jobs_own_processes_can_lease_each_of_its_gpus(settings, monkeypatch):
    with hold(Leases(settings), "auto", count=2) as outer:
        monkeypatch.setenv(*outer.environment().popitem())
        with hold(Leases(settings), "GPU-bbbb") as inner:
            assert inner.lock.outer_holders


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (COMMAND | {"gpus": 3}, "no node has more than 2 of one architecture"),
        (COMMAND | {"gpus": 2, "device": "GPU-aaaa"}, "more than 1"),
        (COMMAND | {"gpus": 2, "device": "cpu"}, "no node has a GPU that matches 'cpu'"),
        ({"gpus": 2}, "goes with command or pytest"),
    ],
)
def test_what_no_node_could_give_is_refused(cards, settings, fields, words):
    cards[2].capability = (8, 0)
    with pytest.raises(Refused, match=words):
        validate("test", Request(**fields), Leases(settings).inventory.devices, settings)


@pytest.mark.slow
def test_a_command_sees_its_gpus_which_are_alike_and_all_watched(cards, settings, monkeypatch):
    cards[0].capability = (8, 0)
    monkeypatch.setattr("kernelyard.gpus.watch.in_container", lambda: False)

    def intrude(job):
        if job.state == "running":
            cards[2].compute[4_000_000] = 500

    show = ["sh", "-c", 'echo "sees $CUDA_VISIBLE_DEVICES."']
    with Node(settings) as node:
        fields = COMMAND | {"command": show, "suite": "rmsnorm", "device": "auto", "gpus": 2}
        job, log = run(node, "test", on_update=intrude, **fields)
    assert (job.state, [device.uuid for device in job.devices]) == ("passed", ["GPU-bbbb", "GPU-cccc"])
    assert "sees GPU-bbbb,GPU-cccc." in log
    assert any("process 4000000 used the GPU" in warning for warning in job.warnings)


@pytest.mark.slow
def test_a_pytest_worker_confirms_every_gpu(monkeypatch):
    from kernelyard.worker.several_gpus import open_all

    torch, seen, opened = sys.modules["torch"], ["aaaa", "bbbb"], []
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(seen))
    monkeypatch.setattr(torch.cuda, "synchronize", opened.append)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=seen[index]))
    open_all(print, "cuda", ["GPU-aaaa", "GPU-bbbb"])
    assert opened == [0, 1]
    for leased in (["GPU-aaaa", "GPU-cccc"], ["GPU-aaaa", "GPU-bbbb", "GPU-cccc"]):
        with pytest.raises(JobStopped, match="in place of"):
            open_all(print, "cuda", leased)


@pytest.mark.parametrize(
    "words", [["run", "--gpus", "4", "--", "true"], ["test", "--pytest", ".", "--gpus", "4"]]
)
@pytest.mark.slow
def test_the_flag_reaches_the_request(cards, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELYARD_LEASE_DIR", str(tmp_path / "leases"))
    (tmp_path / "a").touch()
    result = CliRunner().invoke(app, words)
    assert "gpus is 4, but no node has more than 3" in f"{result.output}{result.exception}"
