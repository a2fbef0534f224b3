"""Any command as a job."""

import hashlib
import json
import signal
import subprocess
import sys

import pytest

from kernelyard.errors import Refused
from kernelyard.schema import Request
from kernelyard.settings import Settings
from kernelyard.tasks import validate
from tests.jobs import DEVICES, run
from tests.serving import Server

FILES = {"files": {"data.txt": "hello"}}
SCRIPT = """
import os, pathlib, sys, time
pathlib.Path("out").mkdir()
pathlib.Path("out/words.txt").write_text(repr(sys.argv[2:]))
print("st\\u00e4rted")
while not os.path.exists(os.environ["GATE"]):
    time.sleep(0.02)
sys.exit(int(sys.argv[1]))
"""


def command(node, *words, source=FILES, **fields):
    return run(node, "test", source=source, suite=Request().suite, command=words, **fields)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_python_has_torch_and_sees_only_the_leased_device(node, device):
    code = "import torch; print(open('data.txt').read(), torch.cuda.device_count())"
    code += "; torch.cuda.is_available() and torch.ones(1, device='cuda').item()"
    job, log = command(node, "python", "-c", code, device=device)
    assert (job.state, job.exit_code, job.warnings) == ("passed", 0, [])
    assert f"hello {int(device != 'cpu')}" in log


@pytest.mark.slow
def test_the_source_is_built_first(node):
    job, log = command(
        node, "./made", source=FILES | {"build": "printf '#!/bin/sh\\necho ran' >made; chmod +x made"}
    )
    assert (job.state, "\nran\n" in log) == ("passed", True)


@pytest.mark.parametrize(
    ("words", "exit_code", "cause"),
    [
        (["sh", "-c", "exit 7"], 7, "exited with 7"),
        (["sh", "-c", "kill -TERM 0"], 143, "signal 15"),
        (["no-such-program"], None, "cannot run no-such-program"),
        (["./data.txt"], None, "Permission denied"),
        (["echo hello"], None, "each word on its own"),
    ],
)
def test_a_command_that_fails_is_the_users_fault(node, words, exit_code, cause):
    job, _ = command(node, *words)
    assert (job.state, job.error.kind, job.exit_code) == ("failed", "command", exit_code)
    assert cause in job.error.message


def test_a_child_left_behind_does_not_hold_the_job(node):
    assert command(node, "sh", "-c", "sleep 600 & cat", timeout_s=60)[0].state == "passed"


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("bench", {"source": FILES}, "goes with test"),
        ("test", {}, "needs a source"),
        ("test", {"source": FILES, "pytest": []}, "either command or pytest"),
        ("test", {"source": FILES, "suite": "suite.py"}, "in place of a suite"),
    ],
)
def test_a_refusal_names_the_cause(node, kind, fields, words):
    with pytest.raises(Refused, match=words):
        validate(kind, Request(command=["true"], **fields), node.devices, Settings())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("service")) as server:
        yield server


def start(folder, env, *flags, status="0"):
    (folder / "project").mkdir()
    (folder / "project/bench.py").write_text(SCRIPT)
    flags = [
        "--device",
        "cpu",
        "--env",
        f"GATE={folder}/gate",
        "--collect",
        "out/*",
        "--output",
        "../results",
        *flags,
    ]
    words = [
        sys.executable,
        "-m",
        "kernelyard",
        "run",
        *flags,
        "--",
        "python",
        "bench.py",
        status,
        "$HOME *",
        "--help",
    ]
    return subprocess.Popen(words, cwd=folder / "project", env=env, stdout=subprocess.PIPE, encoding="utf-8")


@pytest.mark.parametrize(
    "remote", [pytest.param(False, marks=pytest.mark.slow), True], ids=["here", "on a service"]
)
@pytest.mark.slow
def test_output_streams_and_files_come_back(server, tmp_path, remote):
    with start(tmp_path, server.client_env if remote else None) as process:
        assert "stärted\n" in iter(process.stdout.readline, "")  # While the command still runs.
        (tmp_path / "gate").touch()
        report = process.stdout.read()
    assert process.returncode == 0
    assert "PASSED: command" in report
    assert (tmp_path / "results/out/words.txt").read_text() == "['$HOME *', '--help']"


@pytest.mark.slow
def test_a_failed_command_fails_the_run_and_still_returns_its_files(server, tmp_path):
    (tmp_path / "gate").touch()
    with start(tmp_path, server.client_env, "--format", "json", status="3") as process:
        job = json.load(process.stdout)
    assert (process.returncode, job["kind"], job["exit_code"]) == (1, "test", 3)
    content = (tmp_path / "results/out/words.txt").read_bytes()
    assert job["files"] == [
        {"name": "out/words.txt", "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    ]
    assert [found.id for found in server.client.jobs(suite="command", limit=1)] == [job["id"]]


@pytest.mark.slow
def test_an_interrupt_cancels_the_command_and_keeps_its_files(server, tmp_path):
    with start(tmp_path, server.client_env) as process:
        assert "stärted\n" in iter(process.stdout.readline, "")
        process.send_signal(signal.SIGINT)
        assert "CANCELLED" in process.stdout.read()
    assert process.returncode == 130
    assert (tmp_path / "results/out/words.txt").exists()


def test_a_file_that_came_with_the_source_does_not_pass_for_a_result(node):
    job, _ = command(node, "touch", "new.txt", collect=["*.txt", "x" * 256])
    assert (job.state, [file.name for file in job.files]) == ("passed", ["data.txt", "new.txt"])
    assert job.warnings[-1].endswith("not written by the run: 'data.txt'.")


@pytest.mark.parametrize(
    ("flags", "cause"), [([], "needs --collect"), (["--collect", "*"], "Not a directory")]
)
def test_an_output_that_cannot_work_is_refused_before_the_job(flags, cause):
    words = [sys.executable, "-m", "kernelyard", "run", *flags, "--output", f"{__file__}/out", "--", "true"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert (ended.returncode, cause in ended.stderr) == (2, True)
