import gc
import json
import signal
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kernelyard import client as client_module
from kernelyard.client import Client, Unavailable
from kernelyard.errors import Refused
from kernelyard.report import render
from kernelyard.schema import Request
from kernelyard.sources import pack, upload_path
from tests.serving import Server, suite_request


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@contextmanager
def proxy(server, failures, edit=bytes):
    """Passes POSTs on, but answers the first ones with a status of its own, or with None by hanging up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            reply = server.http.post(self.path, content=body, headers=dict(self.headers))
            status, content = (failures.pop(0), b"<html>") if failures else (reply.status_code, reply.content)
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(edit(content))

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        try:
            yield Client(f"127.0.0.1:{listener.server_port}", server.token)
        finally:
            listener.shutdown()


def test_the_client_and_the_token_need_no_node_package():
    code = "import sys, kernelyard.client, kernelyard_service.access.token; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "fastapi", "sqlalchemy", "psutil", "filelock"} & set(loaded)


@pytest.mark.slow
def test_lost_replies_make_one_job(server):
    with proxy(server, [None, 502, 429]) as client:
        job = client.submit("test", Request(**suite_request(labels={"lost": "yes"})))
    assert [found.id for found in server.client.jobs(labels={"lost": "yes"})] == [job.id]
    assert server.client.cancel(job.id).state.ended


def test_a_newer_services_requests_can_be_read(server):
    def newer(reply):
        assert reply.count(b'"request":{') == reply.count(b'"source":{"files"') == 1
        return reply.replace(b'"request":{', b'"request":{"new":1,').replace(b'{"files"', b'{"new":1,"files"')

    with proxy(server, [], newer) as client:
        job = client.submit("test", Request(**suite_request()))
    assert job.request == server.client.cancel(job.id).request


def test_a_newer_services_error_kinds_and_vendors_can_be_read(server):
    def newer(reply):
        device = {"uuid": "0", "name": "Max", "vendor": "xpu", "arch": "pvc", "new": 1}
        ending = {"state": "failed", "error": {"kind": "quota", "message": "spent", "new": 1}, "new": 1}
        return json.dumps(json.loads(reply) | ending | {"device": device}).encode()

    with proxy(server, [], newer) as client:
        job = client.cancel(server.submit(suite_request()))
    assert render(job, "text").startswith("FAILED: suite.py on Max (pvc)")
    assert "quota: spent" in render(job, "junit")


@pytest.mark.parametrize("ended", [False, True])
def test_a_newer_services_states_modes_and_statuses_are_shown_as_they_are(server, ended):
    gc.collect()  # Or what an earlier test left open could be reported here.
    warnings.simplefilter("error")  # pytest undoes it afterwards.
    times = {"median_us": 2, "low_us": 1, "high_us": 3, "samples": 5, "timer": "counters"}
    change = {"ratio": 1, "low": 1, "high": 1, "verdict": "alike", "baseline_us": 2}
    rows = [
        {"params": {}, "impl": "a", "status": "ok", "timings": {"lukewarm": times | {"change": change}}},
        {"params": {}, "impl": "b", "status": "flaky", "detail": "now and then"},
    ]

    def newer(reply):
        job = json.loads(reply) | {"kind": "tune", "state": "parked", "rows": rows}
        job["request"]["modes"] = ["lukewarm"]
        return json.dumps(job if ended else job | {"ended_at": None}).encode()

    with proxy(server, [], newer) as client:
        job = client.cancel(server.submit(suite_request()))
    assert (job.state, job.state.ended, job.kind) == ("parked", ended, "tune")
    for format in ("text", "md", "json", "csv"):
        assert all(
            word in render(job, format).lower()
            for word in ("parked", "lukewarm", "counters", "flaky", "alike")
        )
    assert "now and then" in render(job, "junit")


def test_the_service_itself_takes_no_unknown_mode_or_state(server):
    assert server.http.post("/bench", json={"modes": ["lukewarm"]}).status_code == 422
    assert server.http.get("/jobs?state=parked").status_code == 422


def test_an_upload_is_sent_whole_again(server, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "suite.py").write_text("pass")
    digest = pack(tmp_path / "source", tmp_path)
    with proxy(server, [None]) as client:
        assert client.upload(upload_path(tmp_path, digest)) == digest


@pytest.mark.slow
def test_a_wait_and_a_log_go_on_through_a_kill(server, tmp_path):
    job_id = server.hold(tmp_path / "gate")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(server.client.job, job_id, 120)
        log = pool.submit(lambda: "".join(server.client.log(job_id, follow=True)))
        server.job(job_id, wait=0.3)
        server.stop(signal.SIGKILL)
        server.start()
        (tmp_path / "gate").touch()
        assert (job.result().state, job.result().attempts) == ("passed", 2)
        assert log.result() == server.log(job_id)
        assert log.result().count("holding") == 2


def test_long_lists_are_paged(server, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE", 2)
    ids = [server.client.cancel(server.submit(suite_request(labels={"page": ""}))).id for _ in range(5)][::-1]
    for limit in (3, 9):
        assert [job.id for job in server.client.jobs(labels={"page": ""}, limit=limit)] == ids[:limit]


def test_refusals_carry_the_services_words(server):
    with pytest.raises(Refused, match="rmsnorm"):
        server.client.submit("bench", Request(suite="nope"))
    with pytest.raises(Refused, match="token is wrong"):
        Client(server.url, "wrong").gpus()
    with pytest.raises(Refused, match=r"no job 'a\?b'"):
        server.client.job("a?b")
    with pytest.raises(Refused, match="is not a job's id"):
        server.client.job(server.client.page("a"))


def test_a_pasted_address_and_token_work(server):
    assert Client(f" 127.0.0.1:{server.port}/ ", f"\N{BOM}{server.token}\r\n").suites()


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "127.0.0.1:port", "http://me:hunter2@127.0.0.1"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(Refused, match="URL") as refusal:
        Client(url, "token")
    assert "hunter2" not in str(refusal.value)


def test_no_service_or_another_server_is_unavailable(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match="cannot reach"):
            Client(f"127.0.0.1:{closed.getsockname()[1]}", "token", retry_s=0.1).gpus()
    with proxy(server, [200]) as client, pytest.raises(Unavailable, match="Kernelyard"):
        client.cancel("nope")
