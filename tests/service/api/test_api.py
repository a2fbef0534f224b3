import hashlib
import io
import json
import socket
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from kernelyard.report import MEDIA_TYPES, render
from kernelyard.sources import MAX_UPLOAD_BYTES
from tests.serving import suite_request


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def newest(server):
    return [job.id for job in server.client.jobs(limit=1)]


def test_every_route_but_health_needs_the_token(server):
    with httpx.Client(base_url=server.url) as stranger:
        paths = stranger.get("/openapi.json").json()["paths"]
        assert stranger.get("/healthz").status_code == 200
        routes = [(method, path) for path in paths for method in paths[path] if path != "/healthz"]
        assert len(routes) >= 10
        for method, path in routes:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}):
                response = stranger.request(method, path, headers=headers, content="{")
                assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path


def test_the_token_and_the_store_are_private(server):
    for name in ("token", "jobs.db"):
        assert stat.S_IMODE((server.state_dir / name).stat().st_mode) == 0o600


def test_the_printed_curl_line_queues_the_default_job(server, held):
    line = next(line for line in server.output.splitlines() if line.startswith("curl "))
    reply = subprocess.check_output(line.replace("wait=900", "wait=0"), shell=True, stderr=subprocess.DEVNULL)
    job = json.loads(reply)
    assert (job["kind"], job["request"]["suite"]) == ("bench", "rmsnorm")


def test_curl_without_a_content_type(server):
    command = ["curl", "-sS", "--fail-with-body", "-H", f"Authorization: Bearer {server.token}"]
    url = f"{server.url}/test?wait=120&check=true&format=text"
    wrong = subprocess.run([*command, "-d", json.dumps(suite_request(factor=3)), url], capture_output=True)
    assert wrong.returncode == 22
    assert b"wrong" in wrong.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_bodies_saved_on_windows(server, encoding):
    response = server.http.post("/bench", content='{\r\n"suite": "nöpe"}\r\n'.encode(encoding))
    assert response.status_code == 422
    assert "nöpe" in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/bench", b'{"suite": ', 400, ["JSON", "column"]),
        ("/bench", b'{"suite": "\xff"}', 400, ["UTF-8"]),
        ("/bench", b'{"suite": "\\ud800"}', 400, ["JSON"]),
        ("/bench", b"[" * 100_000, 400, ["recursion"]),
        ("/bench", b"[]", 422, ["object"]),
        ("/bench", b'{"sutie": 1}', 422, ["sutie", "suite, params"]),
        ("/bench", b'{"source": {"file": {}}}', 422, ["source.file", "files, upload"]),
        ("/bench", b'{"suite": "nope"}', 422, ["nope", "rmsnorm"]),
        ("/bench", b'{"device": "sm_1"}', 422, ["sm_1", "cpu"]),
        ("/bench", b'{"modes": ["warm"]}', 422, ["warm", "cold"]),
        ("/bench", b'{"impls": ["nope"]}', 422, ["nope", "triton"]),
        ("/bench", b'{"params": {"width": [1]}}', 422, ["width", "hidden"]),
        ("/bench", b'{"params": {"hidden": [0]}}', 422, ["hidden"]),
        ("/bench", b'{"params": {"hidden": [NaN]}}', 422, ["hidden", "finite"]),
        ("/bench", b'{"modes": [%s0]}' % (b"0," * 400_000), 413, ["20000 values"]),
        ("/bench", b" " * (2 << 20), 413, ["1 MiB", "/sources"]),
        ("/test", b'{"source": {"upload": "%s"}}' % (b"0" * 64), 422, ["no upload"]),
        ("/test?chek=true", b"", 422, ["chek"]),
        ("/test?format=xml", b"", 422, ["xml", "junit"]),
        ("/test?wait=nan", b"", 422, ["wait"]),
        ("/sources", b"plain text", 422, ["tar.gz"]),
        ("/sources", archive({"../escape": ""}), 422, ["escape"]),
        ("/jobs/nope/cancel", b"", 404, ["nope"]),
        ("/benchmark", b"", 404, ["/benchmark", "/openapi.json"]),
        ("/gpus", b"", 405, ["takes GET, not POST"]),
    ],
    ids=lambda value: repr(value)[:30] if isinstance(value, bytes) and value[:1] != b"\x1f" else "",
)
def test_bad_input_is_named_and_leaves_nothing(server, path, body, status, words):
    before = newest(server), set(server.state_dir.glob("[is]*/*"))
    response = server.http.post(path, content=body)
    assert response.status_code == status, response.text
    assert all(word in response.json()["detail"] for word in words), response.text
    assert (newest(server), set(server.state_dir.glob("[is]*/*"))) == before


def test_a_slash_at_the_end_of_the_services_url_is_named(server):
    response = server.http.post(f"{server.url}//bench")
    assert (response.status_code, "leave the last / off" in response.text) == (404, True)


def test_a_body_of_unstated_length_has_the_limit_too(server):
    assert server.http.post("/bench", content=iter([b" " * 65536] * 32)).status_code == 413


def test_a_large_upload_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        headers = f"Host: x\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {MAX_UPLOAD_BYTES + 1}"
        connection.sendall(f"POST /sources HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_an_upload_runs(server):
    request = suite_request()
    body = archive(request["source"]["files"])
    upload = server.http.post("/sources", content=body).json()["id"]
    assert upload == hashlib.sha256(body).hexdigest()
    response = server.http.post("/test?wait=120&check=true", json=request | {"source": {"upload": upload}})
    assert response.status_code == 200, response.text


@pytest.mark.parametrize("format", ["text", "md", "csv", "junit", "svg"])
def test_formats(server, passed, format):
    response = server.http.get(f"/jobs/{passed.id}", params={"format": format, "check": True})
    assert (response.status_code, response.headers["Kernelyard-State"]) == (200, "passed")
    assert (response.headers["Content-Type"], response.text) == (MEDIA_TYPES[format], render(passed, format))


def test_replies_for_an_unfinished_job(server, held):
    for query, status in [("", 200), ("wait=0.05", 202), ("format=junit&wait=0", 202), ("check=true", 424)]:
        response = server.http.get(f"/jobs/{held}?{query}")
        assert (response.status_code, response.json()["state"]) == (status, "running")
        assert (response.headers["Location"], response.headers["Kernelyard-State"]) == (
            f"/jobs/{held}",
            "running",
        )


def test_an_idempotency_key_makes_one_job(server, held):
    def post(request, kind="test"):
        return server.http.post(f"/{kind}", json=request, headers={"Idempotency-Key": "once"})

    request = suite_request()
    with ThreadPoolExecutor(8) as pool:
        (job_id,) = {reply.json()["id"] for reply in pool.map(post, [request] * 8)}
    server.client.cancel(job_id)
    assert post(dict(reversed(request.items()), priority=0)).json()["id"] == job_id
    assert post(suite_request("'other text'")).status_code == 409
    assert post(request, "bench").status_code == 409


def test_files_and_credentials_reach_no_reply_or_log(server, held):
    request = suite_request("'hunter2'")
    request["source"]["env"] = {"INDEX": "https://me:hunter2@127.0.0.1/simple"}
    job_id = server.submit(request)
    replies = [
        server.http.get(f"/jobs/{job_id}"),
        server.http.get("/jobs"),
        server.http.post(f"/jobs/{job_id}/cancel"),
        server.http.post("/test", json={"source": {"git": "https://me:hunter2@127.0.0.1/x", "files": {}}}),
        server.http.post("/test", json={"source": "https://me:hunter2@127.0.0.1/x"}),
        server.http.post("/test", json={"source": {"git": "ftp://me:hunter2@127.0.0.1/x"}}),
    ]
    assert [reply.status_code for reply in replies] == [200] * 3 + [422] * 3
    assert "hunter2" not in server.output + "".join(reply.text for reply in replies)
    assert f"job {job_id}: cancelled" in server.output


def test_lists_are_filtered_and_paged(server, passed, held):
    def ids(query):
        return [job["id"] for job in server.http.get(f"/jobs?{query}").json()]

    queued = [server.submit(suite_request(labels={"list": "yes"})) for _ in range(5)][::-1]
    assert ids("label=commit=a=b&label=fixture=passed&kind=test&suite=suite.py&state=passed") == [passed.id]
    assert ids("label=fixture=passed&kind=bench") == ids("label=fixture=passed&label=list=yes") == []
    assert ids("state=running") == [held]
    assert queued[0] in ids("state=queued")
    assert held not in ids("state=queued")
    pages, link = [], "jobs?label=list%3Dyes&limit=2"
    while link:
        response = server.http.get(link)
        pages.append([job["id"] for job in response.json()])
        link = response.links.get("next", {}).get("url")
    assert pages == [queued[:2], queued[2:4], queued[4:]]


def test_the_log(server, passed):
    log = server.http.get(f"/jobs/{passed.id}/log").content
    assert "héllo".encode() in log
    assert server.http.get(f"/jobs/{passed.id}/log?offset=3&follow=true").content == log[3:]


def test_a_followed_log_arrives_while_the_job_runs(server, held, gate):
    with server.http.stream("GET", f"/jobs/{held}/log?follow=true") as response:
        for line in response.iter_lines():
            if line == "holding":
                gate.touch()
    assert server.job(held).state == "passed"


def test_devices_suites_and_metrics(server, passed, held):
    cpu = server.client.gpus()[-1]
    assert (cpu.vendor, cpu.idle, cpu.node) == ("cpu", False, passed.environment["node"])
    assert "rmsnorm" in [suite.name for suite in server.client.suites()]
    metrics = server.http.get("/metrics").text
    assert 'kernelyard_jobs{state="running"} 1.0' in metrics
    assert 'kernelyard_jobs_ended_total{error="",kind="test",state="passed"}' in metrics
    assert 'vendor="cpu"} 0.0' in metrics
    assert "kernelyard_job_run_seconds_count 0.0" not in metrics
