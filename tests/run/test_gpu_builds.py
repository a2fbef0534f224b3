"""Builds for a GPU that the build cannot see. The card is fake, and the compilers are real."""

import os
from pathlib import Path

import pytest

from kernelyard.builder.toolkits import find_toolkit
from kernelyard.node import Node
from kernelyard.schema import Request
from kernelyard.settings import Settings
from tests.gpus.fake_nvml import Card, install
from tests.jobs import run

pytestmark = pytest.mark.slow

ASKING = """
import os, torch
assert not os.environ["CUDA_VISIBLE_DEVICES"]
cuda = torch.cuda
print("GPU:", cuda.is_available(), cuda.device_count(), cuda.get_device_capability(), cuda.get_device_name(0))
for question in (lambda: cuda.get_device_properties(0).multi_processor_count, cuda.init):
    try:
        question()
    except Exception as error:
        print("Refused:", error)
"""
LOADING = """
from torch.utils import cpp_extension
from kernelyard import Suite, load_kernels

load_kernels("w.cu")
cpp_extension.load("counted", ["a.cpp"], is_python_module=False)
suite = Suite("counted", params={"n": [1]})
suite.inputs(lambda: ())
suite.reference(lambda: 1)
suite.impl("one")(lambda: 1)
"""
WGMMA = '__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }'
FIND = """
from kernelyard.builder import Target, find_extension
def test_it():
    import kernelyard.ops
    assert find_extension(Target("cuda", ("sm_90",))).archs == ("sm_90",)
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fake")
    with pytest.MonkeyPatch.context() as patch:
        install(patch, [Card("GPU-aaaa")])
        with Node(Settings(lease_dir=directory / "leases", cache_dir=directory)) as node:
            yield node


def job(node, source, **task):
    return run(node, "test", device="cuda", source=source, suite=Request().suite, **task)


def test_a_build_that_asks_torch_is_told_of_the_jobs_gpu_or_which_setting_to_use(node):
    ended, log = job(node, {"files": {"ask.py": ASKING}, "build": "python ask.py"}, command=["true"])
    assert ended.state == "passed"
    assert log.index(f"GPU: True 1 (9, 0) {node.devices[0].name}") < log.index("running on")
    refusals = [line for line in log.splitlines() if line.startswith("Refused:")]
    assert ["--env" in line and "--build" in line for line in refusals] == [True, True]
    assert "multi_processor_count" in refusals[0]


def test_a_build_that_asks_the_driver_is_told_which_setting_to_use(node):
    source = {"files": {"a": ""}, "build": "PATH= nvidia-smi --query-gpu=compute_cap"}
    assert "--env" in job(node, source, command=["true"])[0].error.message


@pytest.mark.nvcc
def test_a_job_counts_the_files_that_its_suite_compiles(node):
    def counts(comment):
        files = {"suite.py": LOADING + comment, "a.cpp": "int a;", "w.cu": WGMMA}
        facts = run(node, "test", device="cuda", source={"files": files})[0].environment["source"]
        assert facts["build_s"] > 0
        return facts["compiled"], facts["reused"]

    assert [counts(""), counts("# edited")] == [(2, 0), (0, 2)]


@pytest.mark.nvcc
def test_a_job_builds_for_all_of_a_hopper_gpus_instructions(node):
    path = f"{find_toolkit('cuda').compiler.parent}:{os.environ['PATH']}"
    command = 'nvcc -arch=native -c w.cu && echo "for $TORCH_CUDA_ARCH_LIST and $CUDAARCHS"'
    source = {"files": {"w.cu": WGMMA}, "build": command, "env": {"PATH": path}}
    ended, log = job(node, source, command=["true"])
    assert ended.state == "passed"
    assert "\nfor 9.0a and 90a\n" in log


@pytest.mark.nvcc
def test_a_job_that_calls_our_operators_gets_them_built(node):
    built = Path(node._settings.cache_dir, "extension")
    assert job(node, {"files": {"a": ""}}, command=["true"])[0].state == "passed"
    assert not built.exists()
    # The worker cannot open a fake card, so a command runs pytest.
    ended, _ = job(node, {"files": {"test_it.py": FIND}}, command=["python", "-m", "pytest"])
    assert ended.state == "passed"
    assert ended.environment["toolkit"]
