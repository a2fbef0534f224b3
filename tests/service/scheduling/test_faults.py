import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest

from kernelyard.errors import Refused
from kernelyard.schema import Job
from kernelyard.sources import pack, upload_path
from kernelyard_service import serve
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.store import Store
from tests.serving import Server, alive, suite_request, until


@contextmanager
def locked_store(server):
    with closing(sqlite3.connect(server.state_dir / "jobs.db")) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full_disk(server):
    """The kernel refuses the service's writes past 4 KiB: the store's, but not those of a new log."""
    process = psutil.Process(server.process.pid)
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, before[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("fault", [locked_store, full_disk])
@pytest.mark.slow
def test_a_failing_store_gives_503_and_loses_nothing(server, held, gate, fault):
    with fault(server):
        refused = server.http.post("/test", json=suite_request())
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        gate.touch()
        until(lambda: server.client.gpus()[-1].idle)
        assert server.http.get("/healthz").status_code == 503
        assert server.job(held).state == "running"
    assert server.job(held, wait=120).state == "passed"
    assert server.client.jobs(limit=1)[0].id == held
    assert server.http.get("/healthz").status_code == 200


@pytest.mark.slow
def test_deleted_folders_are_made_again_and_healthz_tells_of_one_that_cannot_be(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/a.txt").touch()
    upload = pack(tmp_path / "source", tmp_path, None)
    with Server(tmp_path) as server:
        for name in ("logs", "files", "sources", "incoming"):
            shutil.rmtree(server.state_dir / name, ignore_errors=True)
        source = {"upload": server.client.upload(upload_path(tmp_path, upload))}
        job = server.job(server.submit({"source": source, "command": ["ls"], "device": "cpu"}), wait=120)
        assert job.state == "passed" and "a.txt" in server.log(job.id)
        (tmp_path / "blocker").touch()
        server.process.send_signal(signal.SIGSTOP)  # Or it could make the folder again first.
        shutil.rmtree(server.state_dir / "logs")
        (tmp_path / "blocker").rename(server.state_dir / "logs")
        server.process.send_signal(signal.SIGCONT)
        reply = server.http.get("/healthz")
        assert reply.status_code == 503 and "state directory" in reply.text


def test_start_up_problems_are_named(server, tmp_path):
    (tmp_path / "file").touch()
    for port, settings, words in [
        (0, {"state_dir": server.state_dir}, "another service"),
        (0, {"state_dir": tmp_path / "file" / "state"}, "state directory"),
        (0, {"state_dir": tmp_path, "cache_dir": tmp_path / "file" / "cache"}, "cache"),
        (server.port, {"state_dir": tmp_path}, "in use"),
        (0, {"max_queued": "many"}, "KERNELYARD_MAX_QUEUED"),
        (0, {"state_dir": tmp_path, "token": "sécret"}, "ASCII"),
    ]:
        with pytest.raises(Refused, match=words):
            serve("127.0.0.1", port, **settings)


@pytest.mark.slow
def test_a_nearly_full_disk_refuses_new_work_and_keeps_the_queue(tmp_path):
    server = Server(tmp_path, min_free_mib=1 << 40)
    server.state_dir.mkdir()
    with closing(Database(server.state_dir / "jobs.db")) as database:
        job, _ = Store(database).add(Job(kind="test", request=suite_request()), None)
    with server:
        until(lambda: "nearly full" in server.job(job.id).waiting)
        for response in (
            server.http.post("/test"),
            server.http.post("/sources"),
            server.http.get("/healthz"),
        ):
            assert (response.status_code, "nearly full" in response.text) == (503, True)


@pytest.mark.slow
def test_sigterm_finishes_or_requeues_and_workers_get_no_token(tmp_path, gate):
    with Server(tmp_path, drain_s=60, max_attempts=1, token="operators-own") as server:
        running = server.hold(gate)
        waiting = server.submit(suite_request("assert 'operators-own' not in str(os.environ)"))
        children = psutil.Process(server.process.pid).children(recursive=True)
        with ThreadPoolExecutor() as pool:
            waiters = [pool.submit(server.http.get, f"/jobs/{id}?wait=120") for id in (running, waiting)]
            server.process.terminate()
            until(lambda: server.http.get("/healthz").status_code == 503)
            assert "stopping" in server.http.post("/test").json()["detail"]
            gate.touch()
            assert [waiter.result().status_code for waiter in waiters] == [200, 503]
        assert server.process.wait(60) == 0
        until(lambda: not alive(children))

        server.env["KERNELYARD_DRAIN_S"] = "0"
        server.start()
        assert server.job(waiting, wait=120).state == server.job(running).state == "passed"
        gate.unlink()
        cut_short = server.hold(gate)
        assert server.stop() == 0
        gate.touch()
        job = server.start().job(cut_short, wait=120)
        assert (job.state, job.attempts) == ("passed", 2)
        assert "operators-own" not in server.output


@pytest.mark.slow
def test_a_job_that_kills_the_service_is_given_up(tmp_path, gate):
    with Server(tmp_path, max_attempts=2, jobs_per_device=1) as server:
        deadly = server.hold(gate)
        bystander = server.submit(suite_request())
        for attempt in (1, 2):
            until(lambda attempt=attempt: server.log(deadly).count("holding") == attempt)
            server.stop(signal.SIGKILL)
            server.start()
        job = server.job(deadly, wait=120)
        assert (job.state, job.error.kind, job.attempts) == ("error", "service", 2)
        assert server.job(bystander, wait=120).state == "passed"


@pytest.mark.slow
def test_a_queued_job_gives_up_and_its_neighbours_log_is_pruned(tmp_path, gate):
    with Server(tmp_path, max_wait_s=2, jobs_per_device=1, log_budget_mib=0, prune_every_s=0.1) as server:
        held = server.hold(gate)
        job = server.job(server.submit(suite_request()), wait=120)
        assert (job.state, job.error.kind, held in job.error.message) == ("error", "busy", True)
        assert "holding" in server.log(held)
        gate.touch()
        until(lambda: server.http.get(f"/jobs/{held}/log").status_code == 410)
        assert server.job(held).rows
