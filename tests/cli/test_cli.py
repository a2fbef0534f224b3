"""The command line as a process, here and against the real service."""

import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest

from kernelyard.cli.flags import baseline_form, locate_suite, parse_params
from kernelyard.errors import Refused
from kernelyard.node import Node
from kernelyard.schema import Request
from kernelyard.settings import Settings
from tests.jobs import source
from tests.serving import Server, environment, until

ONE_CASE = ["-p", "hidden=320", "-p", "batch=16", "--device", "cpu"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("service")) as server:
        yield server


def kernelyard(*args, **options):
    return subprocess.run(
        [sys.executable, "-m", "kernelyard", *args], capture_output=True, text=True, **options
    )


def write_suite(directory, **bodies):
    (directory / "suite.py").write_text(source(**bodies)["files"]["suite.py"])


def commit(directory):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "Add a suite"]):
        subprocess.run(["git", *command], cwd=directory, check=True)


def test_a_local_job_prints_only_its_table_on_standard_output():
    done = kernelyard("bench", *ONE_CASE, "--impl", "kernelyard,torch", "--format", "csv")
    assert done.returncode == 0, done.stderr
    assert [row["impl"] for row in csv.DictReader(done.stdout.splitlines())] == ["kernelyard", "torch"]
    assert "running" in done.stderr


def test_the_version():
    done = kernelyard("--version")
    assert (done.returncode, done.stdout) == (0, f"kernelyard {version('kernelyard')}\n")


@pytest.mark.slow
def test_a_wrong_kernel_exits_with_1_and_leaves_junit_and_a_log(server, tmp_path):
    write_suite(tmp_path, off="print('said \\033[1mthis\\007'); x = x + 1")
    arguments = ["test", "suite.py", "--device", "cpu", "--junit", "out/junit.xml", "--label", "pr=7"]
    done = kernelyard(*arguments, cwd=tmp_path, env=server.client_env)
    assert (done.returncode, done.stdout.split(":")[0]) == (1, "FAILED")
    assert "<failure" in (tmp_path / "out/junit.xml").read_text()
    [_, listed] = kernelyard("jobs", "--label", "pr=7", env=server.client_env).stdout.splitlines()
    assert r"said this\x07" in kernelyard("log", listed.split()[0], env=server.client_env).stdout


@pytest.mark.slow
def test_an_earlier_jobs_report_and_files_can_be_fetched(server, tmp_path):
    here = {"cwd": tmp_path, "env": server.client_env}
    (tmp_path / "make.sh").write_text("echo 1,2 > times.csv; exit 4")
    ran = kernelyard("run", "--device", "cpu", "--collect", "*.csv", "--", "sh", "make.sh", **here)
    advised = ran.stderr.split("`")[1].replace("DIR", "out").split()
    assert advised[3:5] == ["--server", server.url] and ran.stderr.endswith(f" --server {server.url}\n")
    shown = kernelyard(*advised[1:], "--format", "md", **here)
    assert (shown.returncode, shown.stdout.split(":")[0]) == (0, "## FAILED")
    assert (tmp_path / "out/times.csv").read_text() == "1,2\n"

    early = kernelyard("show", server.hold(tmp_path / "gate"), **here)
    (tmp_path / "gate").touch()
    assert (early.returncode, early.stdout, "still running" in early.stderr) == (2, "", True)


@pytest.mark.slow
def test_an_empty_source_is_this_directory(server, tmp_path):
    (tmp_path / "test_a.py").write_text("def test_a(): pass")
    done = kernelyard("test", "--source=", "--pytest=.", "--device=cpu", cwd=tmp_path, env=server.client_env)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_token_that_is_revoked_under_a_command_gives_one_message(server, tmp_path):
    state = {"env": environment(state_dir=server.state_dir)}
    token = kernelyard("token", "create", "leaver", "--role", "submit", **state).stdout.strip()
    (tmp_path / "talk.sh").write_text("while sleep 0.02; do echo more; done")
    command = [sys.executable, "-m", "kernelyard", "run", "--device", "cpu", "--", "sh", "talk.sh"]
    env, pipes = (
        environment(server=server.url, token=token),
        dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
    )
    with subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes) as process:
        assert "more\n" in process.stdout
        kernelyard("token", "revoke", "leaver", **state)
        said = process.communicate(timeout=60)[1]
    server.client.cancel(server.client.jobs(limit=1)[0].id)
    assert (process.returncode, said.count("revoked"), "Traceback" in said) == (2, 1, False)


@pytest.mark.slow
def test_uncommitted_work_is_compared_with_a_branch(server, tmp_path):
    write_suite(tmp_path, add="time.sleep(0.002)")
    commit(tmp_path)
    write_suite(tmp_path, add="time.sleep(0.01)")
    arguments = ["bench", "suite.py", "--baseline", "main", "--device", "cpu", "--format", "json"]
    done = kernelyard(*arguments, cwd=tmp_path, env=server.client_env)
    job = json.loads(done.stdout)
    assert (done.returncode, job["error"]["kind"]) == (1, "regression")
    assert job["rows"][0]["timings"]["call"]["rank"] == 1
    assert [job["environment"][side].get("changes") for side in ("source", "baseline")] == [
        "uncommitted",
        None,
    ]


@pytest.mark.parametrize("remote", [False, True], ids=["here", "on a service"])
@pytest.mark.slow
def test_an_interrupt_cancels_the_job_and_ends_its_worker(server, tmp_path, remote):
    pid = tmp_path / "pid"
    write_suite(tmp_path, hang=f"open({str(pid)!r}, 'w').write(str(os.getpid())); time.sleep(600)")
    command = [sys.executable, "-m", "kernelyard", "test", "suite.py", "--device", "cpu"]
    with subprocess.Popen(command, cwd=tmp_path, env=server.client_env if remote else None) as process:
        worker = int(until(lambda: pid.exists() and pid.read_text()))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.slow
def test_a_killed_runs_directory_is_removed_but_not_a_live_one(tmp_path, monkeypatch):
    started = tmp_path / "started"
    write_suite(tmp_path, hang=f"open({str(started)!r}, 'w'); time.sleep(600)")
    command = [sys.executable, "-m", "kernelyard", "test", "suite.py", "--device", "cpu"]
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with tempfile.TemporaryDirectory(dir="/tmp") as work_dir:  # Short enough for a socket's path.
        monkeypatch.setenv("KERNELYARD_WORK_DIR", work_dir)
        with subprocess.Popen(command, cwd=tmp_path) as process:
            until(started.exists)
            with Node(Settings()):
                alive = list(Path(work_dir).glob("*/source/suite.py"))
            process.kill()
        assert alive[0].exists()
        with Node(Settings()):
            assert not list(Path(work_dir).iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["bench", "-p", "hidden"], "-p takes NAME=VALUE"),
        (["bench", "-p", "hidden=4k"], 'hidden cannot be "4k"'),
        (["bench", "--mode", "warm"], "'cold', 'hot' or 'call'"),
        (["bench", "--source", "/no/such/place"], "is not a directory"),
        (["build", "--arch", "h100", "--backend", "cuda"], "'h100' is not a cuda architecture"),
        (["exec", "--device", "cpu", "--", "no-such-program"], "cannot run no-such-program"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(server, arguments, words):
    done = kernelyard(*arguments, env=server.client_env)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_token_file_that_cannot_be_read_is_no_token(server, tmp_path):
    (tmp_path / "token").mkdir()
    done = kernelyard("jobs", env=environment(server=server.url, state_dir=tmp_path))
    assert (done.returncode, "Traceback" in done.stderr, "token" in done.stderr.lower()) == (2, False, True)


@pytest.mark.slow
def test_a_service_that_is_gone_exits_with_3(tmp_path):
    with Server(tmp_path) as gone:
        pass
    assert kernelyard("bench", env=environment(server=gone.url, retry_s=0)).returncode == 3


def test_exec_hides_other_devices_and_passes_the_status_on():
    script = "import os; print([os.getenv(f'{name}_VISIBLE_DEVICES') for name in ('HIP', 'CUDA')]); exit(7)"
    env = os.environ | {"HIP_VISIBLE_DEVICES": "3"}
    done = kernelyard("exec", "--device", "cpu", "--", sys.executable, "-c", script, env=env)
    assert (done.returncode, done.stdout) == (7, "[None, '']\n")


@pytest.mark.gpu
def test_exec_holds_the_lease_and_its_command_can_take_it_again():
    inner = [sys.executable, "-m", "kernelyard", "exec", "--", "env"]
    done = kernelyard("exec", "--", *inner, env=environment(max_wait_s=60))
    assert done.returncode == 0, done.stderr
    [lease] = [line for line in done.stdout.splitlines() if line.startswith("KERNELYARD_LEASE=")]
    assert f"_VISIBLE_DEVICES={lease.split('=')[1].split()[0]}\n" in done.stdout


def test_parameters_as_people_type_them():
    typed = ["hidden = 4096, 5120,", "hidden=[320]", "is_moe=True", "dtype=float16", "eps=1e-6"]
    assert parse_params(typed) == {
        "hidden": [4096, 5120, 320],
        "is_moe": [True],
        "dtype": ["float16"],
        "eps": [1e-6],
    }


@pytest.mark.parametrize(
    ("typed", "meant"), [("1,024", "1024"), ("8,4,096", "4096"), ("1,000,000", "1000000")]
)
def test_a_thousands_separator_is_not_taken_for_two_values(typed, meant):
    with pytest.raises(Refused, match=f"write {meant} for"):
        parse_params([f"n={typed}"])
    assert parse_params(["n=16,256,0,0.05"]) == {"n": [16, 256, 0, 0.05]}


@pytest.mark.parametrize(("typed", "share"), [("5%", 0.05), (" 0.7 % ", 0.007), ("0.05", 0.05), ("5", 5)])
def test_a_slowdown_may_be_a_percentage(typed, share):
    assert Request(max_slowdown=typed).max_slowdown == share


@pytest.mark.slow
def test_a_files_cases_take_their_types_on_the_node_which_names_a_bad_cell(server, tmp_path):
    (tmp_path / "suite.py").write_text(source({"n": [64], "causal": [True]}, add="pass")["files"]["suite.py"])
    arguments = [
        "test",
        "suite.py",
        "--cases",
        "n.csv",
        "-p",
        "causal=no",
        "--device",
        "cpu",
        "--format",
        "json",
    ]
    (tmp_path / "n.csv").write_text('Our shapes\n\nN\n1e3\n"4,096"\n')
    job = json.loads(kernelyard(*arguments, cwd=tmp_path, env=server.client_env).stdout)
    assert repr([row["params"] for row in job["rows"]]) == repr(
        [{"causal": False, "n": n} for n in (1000, 4096)]
    )
    (tmp_path / "n.csv").write_text("n\n8\n\n4k\n")
    done = kernelyard(*arguments, cwd=tmp_path, env=server.client_env)
    assert (done.returncode, "n.csv, line 4, column 1 (n): n cannot be" in done.stdout) == (1, True)
    (tmp_path / "n.csv").write_text("batch,hidden\n8,4k\n")
    done = kernelyard("test", "--cases", "n.csv", cwd=tmp_path, env=server.client_env)
    assert (done.returncode, "n.csv, line 2, column 2 (hidden)" in done.stderr) == (2, True)


def test_a_suite_is_found_from_here_or_from_the_source(tmp_path, monkeypatch):
    (tmp_path / "here/lib").mkdir(parents=True)
    (tmp_path / "here/lib/s.py").touch()
    (tmp_path / "far.py").touch()
    monkeypatch.chdir(here := tmp_path / "here")
    assert locate_suite("./lib/s.py", None) == ("lib/s.py", str(here))
    assert locate_suite("lib/s.py", "lib") == locate_suite("s.py", "lib") == ("s.py", str(here / "lib"))
    assert locate_suite("../far.py", None) == ("far.py", str(tmp_path))


def test_a_baseline_that_is_both_a_directory_and_a_branch_is_ambiguous(tmp_path, monkeypatch):
    (tmp_path / "main").mkdir()
    write_suite(tmp_path / "main", add="pass")
    commit(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Refused, match=r"write \./main or main\^0"):
        baseline_form("main", ".", tmp_path / ".uploads")
    assert baseline_form("./main", ".", tmp_path / ".uploads") != baseline_form(
        "main^0", ".", tmp_path / ".uploads"
    )
