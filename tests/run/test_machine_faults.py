"""What goes wrong with the machine is never the job's failure, and leaves nothing running."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from kernelyard.gpus.lock import GpuLock
from kernelyard.node import Node
from kernelyard.run.runners.base import Launch
from kernelyard.run.runners.process import ProcessRunner
from kernelyard.settings import Settings
from tests.jobs import run
from tests.serving import alive, environment, until

pytestmark = pytest.mark.slow

FORKS = """
import os, time
kept = b"x" * (100 << 20)
for _ in range(8):
    if os.fork() == 0:
        time.sleep(60)
time.sleep(0.7)
"""
SHARED = """
import mmap, time
kept = mmap.mmap(-1, 500 << 20)
kept[::4096] = b"x" * (len(kept) // 4096)
time.sleep(60)
"""
MAPPED_FILE = """
import mmap, time
with open("sparse", "w+b") as file:
    file.truncate(500 << 20)
    kept = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
kept[::4096]
time.sleep(0.7)
"""
DAEMON = "env -i setsid sleep 600 & echo $! > pid; sleep 600"


@pytest.fixture(scope="module")
def runner():
    with closing(ProcessRunner(Settings(memory_limit_mib=400), preload=False, cpu_only=False)) as runner:
        yield runner


def start(runner, directory, interpreter, code):
    (script := directory / "script").write_text(f"#!{interpreter}\n{code}")
    script.chmod(0o755)
    return runner.start(Launch("", directory, directory, directory / "log", python=str(script), fresh=True))


def daemon_in(directory):
    path = directory / "pid"
    return psutil.Process(int(until(lambda: path.exists() and path.read_text())))


@pytest.mark.parametrize(
    ("code", "stopped"),
    [(FORKS, False), (SHARED, True), (MAPPED_FILE, False)],
    ids=["forks", "shared", "file"],
)
def test_memory_counts_once_and_shared_memory_counts(runner, tmp_path, code, stopped):
    process = start(runner, tmp_path, sys.executable, code)
    until(lambda: process.poll() is not None)
    assert (process.out_of_memory(), process.poll()) == (stopped, -signal.SIGKILL if stopped else 0)


@pytest.mark.parametrize("victim", ["supervisor", "guard"])
def test_a_worker_is_not_gone_until_its_children_are_whoever_is_killed(runner, tmp_path, victim):
    process = start(runner, tmp_path, "/bin/sh", DAEMON)
    daemon, supervisor = daemon_in(tmp_path), psutil.Process(process.pid)
    (supervisor if victim == "supervisor" else supervisor.parent()).kill()
    process.stop()
    assert (process.poll(), alive([daemon])) == (-signal.SIGKILL, [])


EXEC_ON_A_FAKE_GPU = """
import runpy, pytest
from tests.gpus.fake_nvml import Card, install
install(pytest.MonkeyPatch(), [Card("GPU-aaaa")])
runpy.run_module("kernelyard", None, "__main__")
"""


@pytest.mark.parametrize(
    ("victim", "signum", "status"),
    [
        ("exec", signal.SIGKILL, -9),
        ("group", signal.SIGKILL, -9),
        ("guard", signal.SIGKILL, 137),
        ("exec", signal.SIGTERM, 143),
    ],
)
def test_execs_children_die_before_its_gpu_is_free(tmp_path, victim, signum, status):
    command = [sys.executable, "-c", EXEC_ON_A_FAKE_GPU, "exec", "--", "sh", "-c", f"cd {tmp_path}; {DAEMON}"]
    with subprocess.Popen(command, env=environment(lease_dir=tmp_path), start_new_session=True) as process:
        daemon, lock = daemon_in(tmp_path), GpuLock(tmp_path, "GPU-aaaa")
        [guard] = psutil.Process(process.pid).children()
        until(lambda: os.getpgid(guard.pid) == guard.pid and os.getsid(daemon.pid) == daemon.pid)
        assert not lock.try_acquire()
        os.kill({"exec": process.pid, "group": -process.pid, "guard": guard.pid}[victim], signum)
        while not lock.try_acquire():
            pass
        assert not alive([daemon])
    lock.release(used=False)
    assert process.returncode == status


@pytest.fixture(scope="module")
def own_node(tmp_path_factory):
    with Node(Settings(cache_dir=tmp_path_factory.mktemp("own") / "cache")) as node:
        yield node


@pytest.mark.parametrize(
    ("build", "state", "words"),
    [
        ("rm -r {cache}; exit 1", "error", "was deleted while the job ran"),
        ("rm -r {cache}/projects; exit 1", "error", "was deleted while the job ran"),
        ("echo x | cat > /dev/full", "error", "a disk was full"),
        ("exit 1", "failed", "1"),
    ],
)
def test_a_build_that_the_machine_broke_is_an_error(own_node, build, state, words):
    source = {"files": {"a": ""}, "build": build.format(cache=own_node._settings.cache_dir)}
    job, _ = run(own_node, "test", source=source, suite="rmsnorm", command=["true"])
    assert (job.state, words in job.error.message) == (state, True)
    assert own_node.trouble() is None


def test_a_run_under_which_the_cache_was_emptied_is_an_error(own_node):
    command = ["sh", "-c", f"rm -r {own_node._settings.cache_dir}/*; exit 1"]
    job, _ = run(own_node, "test", source={"files": {"a": ""}}, suite="rmsnorm", command=command)
    assert (job.state, "was deleted while the job ran" in job.error.message) == ("error", True)
