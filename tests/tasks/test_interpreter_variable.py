"""People export TRITON_INTERPRET to check kernels on a CPU, and then compile from the same shell."""

import pytest

from kernelyard.node import Node
from kernelyard.settings import Settings
from tests.jobs import run, source

PRELUDE = """
import triton, triton.language as tl

@triton.jit
def total(x, out):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 64))))
"""


@pytest.mark.slow
def test_kernels_compile_though_the_node_interprets_them(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    summing = source(prelude=PRELUDE, sums="total[(1,)](x, x.new_empty(1))")
    with Node(Settings()) as node:
        job, _ = run(node, "test", source=summing, compile_for=["sm_90"], device="auto")
    assert (job.state, [kernel.name for kernel in job.rows[0].kernels]) == ("passed", ["total"])
