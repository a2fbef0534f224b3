"""What a build was told of the job's GPU holds on the GPU itself."""

import pytest

from kernelyard.node import Node
from kernelyard.schema import Request
from kernelyard.settings import Settings
from tests.jobs import run

pytestmark = [pytest.mark.slow, pytest.mark.gpu]

ANSWERS = """
import torch
cuda = torch.cuda
answers = repr((cuda.is_available(), cuda.device_count(), cuda.get_device_capability()))
if __name__ == "__main__":
    open("told", "w").write(answers)
"""
TESTS = """
import torch
from ask import answers

def test_the_build_was_told_the_truth():
    assert open("told").read() == answers

def test_our_operators_run():
    from kernelyard.ops import fused_rmsnorm_with_scale
    a, scale = torch.ones(4, 256, device="cuda").bfloat16(), torch.tensor([0.5], device="cuda")
    assert (fused_rmsnorm_with_scale(a, a[0], eps=1e-6, scale=scale).float() == 2).all()
"""


def test_a_pytest_job_on_a_new_node(tmp_path):
    source = {"files": {"ask.py": ANSWERS, "test_it.py": TESTS}, "build": "python ask.py"}
    with Node(Settings(cache_dir=tmp_path, max_wait_s=120)) as node:
        job, _ = run(node, "test", device="auto", source=source, suite=Request().suite, pytest=["test_it.py"])
    assert [test.outcome for test in job.tests] == ["passed", "passed"]
