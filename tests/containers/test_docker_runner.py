"""The docker runner in a real engine: alone, with a script in the worker's place, then in the service."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kernelyard.errors import JobStopped
from kernelyard.run.runners import docker as module
from kernelyard.run.runners.base import Launch
from kernelyard.run.runners.docker import STATE_LABEL, DockerRunner
from kernelyard.schema import Device
from kernelyard.settings import Settings
from tests.packaging.commands import CPU_JOB
from tests.service.scheduling.test_progress import STOPPED, cancelled_once_hanging
from tests.serving import Server, suite_request, until

pytestmark = [pytest.mark.docker, pytest.mark.slow]

LOOK_AROUND = """
import json, os
print(json.dumps({
    "uid": os.getuid(),
    "env": dict(os.environ),
    "interfaces": os.listdir("/sys/class/net"),
    "read_only": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    "writable": [os.access(path, os.W_OK) for path in (".", "../cache/own", "/tmp", "../cache/built")],
    "sees": [path for path in ("../state", "../cache/built", "../cache/other") if os.path.exists(path)],
}))
"""
MARK = """
import os, pathlib
names = ("KERNELYARD_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
marks = [pathlib.Path(os.environ[name], "mark") for name in names]
print("found", sum(mark.exists() for mark in marks))
for mark in marks:
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()
"""
SLEEP = "import time; time.sleep(600)"
ASLEEP = "print('asleep', flush=True); time.sleep(600)"


@pytest.fixture
def settings(image, network, tmp_path):
    (tmp_path / "state").mkdir()
    return Settings(
        state_dir=tmp_path / "state",
        cache_dir=tmp_path / "cache",
        docker_image=image("rocm"),
        docker_network=network,
        docker_pids_limit=32,
        memory_limit_mib=256,
    )


@pytest.fixture
def runner(settings):
    with closing(DockerRunner(settings)) as runner:
        yield runner


@pytest.fixture
def launch(tmp_path):
    def make(code, **fields):
        job = tmp_path / "job"
        job.mkdir(exist_ok=True)
        script = job / "python"
        script.write_text(f"#!/usr/bin/env python\n{code}")
        script.chmod(0o755)
        log = tmp_path / "state/log"
        return Launch(str(job / "socket"), job, job, log, python=str(script), **fields)

    return make


def finish(runner, launch):
    process = runner.start(launch)
    until(lambda: process.poll() is not None)
    return process, launch.log.read_text()


def containers(engine, state_dir):
    return engine.containers.list(all=True, filters={"label": f"{STATE_LABEL}={state_dir}"}, sparse=True)


def test_a_worker_is_confined(runner, launch, engine, settings, monkeypatch):
    monkeypatch.setenv("KERNELYARD_TOKEN", "the-secret")
    (settings.cache_dir / "other").mkdir(parents=True)
    caches = {"writable": (settings.cache_dir / "own",), "readable": (settings.cache_dir / "built",)}
    process, log = finish(runner, launch(LOOK_AROUND, env={"GIVEN": "yes"}, **caches))
    seen = json.loads(log)
    assert process.poll() == 0
    assert seen.pop("uid") != 0
    assert seen.pop("env")["GIVEN"] == "yes" and "the-secret" not in log
    assert seen == {
        "interfaces": ["lo"],
        "read_only": True,
        "writable": [True, True, True, False],
        "sees": ["../cache/built"],
    }
    assert containers(engine, settings.state_dir) == []


def test_a_build_has_the_network(runner, launch):
    _, log = finish(runner, launch(LOOK_AROUND, building=True))
    assert set(json.loads(log)["interfaces"]) > {"lo"}


@pytest.mark.parametrize(("uuid", "visible"), [("GPU-00000000000000ab", "GPU-00000000000000ab"), ("3", "0")])
def test_an_amd_gpu_is_its_two_device_files(runner, launch, engine, settings, monkeypatch, uuid, visible):
    monkeypatch.setattr(module, "KFD", "/dev/null")
    gpu = Device(uuid=uuid, name="stand-in", vendor="rocm", arch="gfx950", render_node="/dev/zero")
    process = runner.start(launch(SLEEP, gpu=gpu))
    config = engine.api.inspect_container(containers(engine, settings.state_dir)[0].id)
    assert [device["PathOnHost"] for device in config["HostConfig"]["Devices"]] == ["/dev/null", "/dev/zero"]
    assert config["HostConfig"]["GroupAdd"] == [str(Path("/dev/zero").stat().st_gid)]
    assert f"ROCR_VISIBLE_DEVICES={visible}" in config["Config"]["Env"]
    assert process.pid == config["State"]["Pid"]


def test_several_amd_gpus_are_each_a_device_file(runner, launch, engine, settings, monkeypatch):
    monkeypatch.setattr(module, "KFD", "/dev/null")
    first, second = (
        Device(uuid=uuid, name="stand-in", vendor="rocm", arch="gfx950", render_node=node)
        for uuid, node in (("5", "/dev/zero"), ("2", "/dev/full"))
    )
    runner.start(launch(SLEEP, gpu=first, other_gpus=(second,)))
    config = engine.api.inspect_container(containers(engine, settings.state_dir)[0].id)
    devices = [device["PathOnHost"] for device in config["HostConfig"]["Devices"]]
    assert devices == ["/dev/null", "/dev/zero", "/dev/full"]
    assert "ROCR_VISIBLE_DEVICES=1,0" in config["Config"]["Env"]


def test_several_nvidia_gpus_are_one_request():
    gpus = [Device(uuid=f"GPU-{n}", name="stand-in", vendor="cuda", arch="sm_90") for n in "ab"]
    [request] = module._gpu_options(gpus)["device_requests"]
    assert request.device_ids == ["GPU-a", "GPU-b"]
    assert set(module._visibility(gpus).values()) == {"GPU-a,GPU-b"}


def test_a_gpu_that_the_engine_cannot_give_is_an_error(runner, launch, engine, settings):
    gpu = Device(uuid="GPU-absent", name="stand-in", vendor="cuda", arch="sm_90")
    with pytest.raises(JobStopped, match=r"could be started.*(gpu|GPU)"):
        runner.start(launch(SLEEP, gpu=gpu))
    assert containers(engine, settings.state_dir) == []


@pytest.mark.parametrize(
    ("code", "status", "out_of_memory"),
    [
        ("raise SystemExit(3)", 3, False),
        ("import os; os.abort()", -signal.SIGABRT, False),
        ("b'x' * (1 << 30)", -signal.SIGKILL, True),
    ],
)
def test_how_a_worker_ended(runner, launch, code, status, out_of_memory):
    process, _ = finish(runner, launch(code))
    assert (process.poll(), process.out_of_memory()) == (status, out_of_memory)


def test_the_pid_limit_holds(runner, launch):
    _, log = finish(
        runner, launch("import subprocess\nfor _ in range(40): subprocess.Popen(['sleep', '60'])")
    )
    assert "BlockingIOError" in log


def test_stop_removes_the_container(runner, launch, engine, settings):
    process = runner.start(launch(SLEEP))
    assert process.poll() is None
    process.stop()
    process.stop()
    assert process.poll() == -signal.SIGKILL
    assert containers(engine, settings.state_dir) == []


def test_a_start_up_removes_only_its_own_orphans(runner, launch, engine, settings, tmp_path):
    dead = subprocess.Popen([sys.executable, "-c", ""])
    dead.wait()
    for state_dir in (settings.state_dir, tmp_path / "other"):
        labels = {STATE_LABEL: str(state_dir), module.OWNER_LABEL: f"{dead.pid} 1.00"}
        engine.containers.create(settings.docker_image, labels=labels)
    live = runner.start(launch(SLEEP))

    DockerRunner(settings).close()
    assert live.poll() is None and len(containers(engine, settings.state_dir)) == 1
    (others,) = containers(engine, tmp_path / "other")
    others.remove()


def test_a_cache_that_holds_the_token_is_refused(settings, launch, tmp_path):
    with closing(DockerRunner(settings)) as runner, pytest.raises(JobStopped, match="state directory"):
        runner.start(launch(SLEEP, writable=(tmp_path,)))
    assert (tmp_path / "state").stat().st_uid == os.getuid()


@pytest.fixture
def server(image, network, tmp_path):
    settings = {"docker_image": image("rocm"), "docker_network": network, "cache_dir": tmp_path / "cache"}
    with Server(tmp_path, "--runner", "docker", **settings) as server:
        yield server


def put_to_sleep(server):
    job_id = server.submit(suite_request(ASLEEP))
    until(lambda: "asleep" in server.http.get(f"/jobs/{job_id}/log").text)
    return job_id


def test_a_job_passes_and_names_its_image(server, engine):
    job = server.job(server.submit(CPU_JOB, "bench"), wait=240)
    assert job.state == "passed", job.error
    assert job.rows[0].timings["call"].median_us > 0
    assert job.environment["image_id"] == engine.images.get("kernelyard:rocm").id
    assert containers(engine, server.state_dir) == []


def test_a_command_runs_and_its_files_come_back_but_none_of_the_hosts(server):
    script = f"python -c 'import torch; print(1)' > out.txt; ln -s {server.state_dir}/token link.txt"
    request = {"source": {"files": {"a": ""}}, "command": ["sh", "-c", script], "collect": ["*.txt"]}
    job = server.job(server.submit(request | {"device": "cpu"}), wait=240)
    assert (job.state, job.exit_code, [file.name for file in job.files]) == ("passed", 0, ["out.txt"])
    assert server.client.file(job.id, "out.txt") == b"1\n"


def test_what_a_job_leaves_in_its_caches_reaches_only_the_same_code(server):
    def finds(text, *words):
        """The marks that the build and the command each found, before they left their own."""
        source = {"files": {"mark.py": MARK, "a.py": text}, "build": "python mark.py"}
        request = {"source": source, "command": ["python", "mark.py", *words], "device": "cpu"}
        job = server.job(server.submit(request), wait=240)
        assert job.state == "passed", job.error
        return re.findall(r"^found (\d+)", server.http.get(f"/jobs/{job.id}/log").text, re.MULTILINE)

    assert finds("one") == ["0", "0"]
    assert finds("two") == ["0", "0"]
    assert finds("one", "another command") == ["0"]
    assert finds("one") == ["4"]


def test_one_side_of_a_comparison_cannot_see_the_other(server):
    request = suite_request("import os; assert len({'source', 'baseline'} & set(os.listdir('..'))) == 1")
    request |= {"baseline": request["source"], "max_slowdown": 100}
    job = server.job(server.submit(request, "bench"), wait=240)
    assert job.state == "passed", job.error


@pytest.mark.parametrize(("kind", "request_", "finished"), STOPPED)
def test_a_cancel_keeps_every_finished_row(server, kind, request_, finished):
    job = cancelled_once_hanging(server, kind, request_)
    assert (job.state, len(job.rows + job.tests)) == ("cancelled", finished)


def test_no_container_outlives_a_timeout(server, engine):
    job = server.job(server.submit(suite_request(ASLEEP, timeout_s=5)), wait=60)
    assert (job.state, job.error.kind) == ("failed", "timeout")
    assert containers(engine, server.state_dir) == []


def test_no_container_outlives_a_cancel(server, engine):
    job_id = put_to_sleep(server)
    assert containers(engine, server.state_dir)
    server.http.post(f"/jobs/{job_id}/cancel")
    assert server.job(job_id, wait=60).state == "cancelled"
    until(lambda: not containers(engine, server.state_dir), timeout=30)


def test_no_container_outlives_a_restart(server, engine):
    put_to_sleep(server)
    server.stop(signal.SIGKILL)
    (orphan,) = containers(engine, server.state_dir)
    server.start()
    until(lambda: orphan not in containers(engine, server.state_dir), timeout=30)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "set KERNELYARD_DOCKER_IMAGE"),
        ({"KERNELYARD_DOCKER_IMAGE": "local/absent"}, "no image local/absent"),
        ({"KERNELYARD_DOCKER_IMAGE": "local/absent", "DOCKER_HOST": "unix://{}/none"}, "does not answer"),
    ],
)
def test_a_missing_image_or_engine_is_an_error(tmp_path, variables, message):
    env = {name: value.format(tmp_path) for name, value in variables.items()}
    with Server(tmp_path, "--runner", "docker", env=env, repair_wait_s=0) as server:
        job = server.job(server.submit(CPU_JOB, "bench"), wait=120)
    assert job.state == "error"
    assert message in job.error.message
