"""Profiling and sanitizing under the docker runner, with stand-ins where a base image has NVIDIA's tools."""

import pytest

from kernelyard.node import Node
from kernelyard.settings import Settings
from kernelyard.tasks.tools import TOOLS
from tests import fake_tools
from tests.jobs import run, source

pytestmark = [pytest.mark.docker, pytest.mark.slow]


@pytest.fixture(scope="module")
def containers(engine, image, network, tmp_path_factory):
    context = tmp_path_factory.mktemp("context")
    fake_tools.install(context / "bin")
    (context / "Dockerfile").write_text(f"FROM {image('rocm')}\nCOPY bin /usr/local/cuda/bin\n")
    built, _ = engine.images.build(path=str(context), rm=True, network_mode="none")
    folders = {name: tmp_path_factory.mktemp(name) for name in ("state_dir", "cache_dir")}
    with Node(Settings(runner="docker", docker_image=built.id, docker_network=network, **folders)) as node:
        yield node
    engine.images.remove(built.id, force=True)


def test_a_profile_and_its_file_come_out_of_the_container(containers, monkeypatch):
    monkeypatch.setitem(TOOLS["profile"], "cpu", "ncu")
    code = source(prelude=fake_tools.HOOKS, mine="launch('double')")
    job, _ = run(containers, source=code, profile=True)
    assert (job.state, job.rows[0].profile.kernels[0].name) == ("passed", "double")
    assert [file.name for file in job.files] == job.rows[0].profile.files


def test_a_finding_comes_out_of_the_container(containers, monkeypatch):
    monkeypatch.setitem(TOOLS["sanitize"], "cpu", "compute-sanitizer")
    code = {"files": {"it.py": f"{fake_tools.HOOKS}\nfault('memcheck', 'scale', 'k.cu:3')"}}
    fields = {"suite": "rmsnorm", "command": ["python", "it.py"], "sanitize": ["memcheck"]}
    job, _ = run(containers, "test", source=code, **fields)
    assert (job.state, job.exit_code, job.findings[0].lines) == ("failed", 0, ["k.cu:3"])
