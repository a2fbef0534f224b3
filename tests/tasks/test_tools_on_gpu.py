"""NVIDIA's real profiler and sanitizer."""

import re
from pathlib import Path

import pytest

from kernelyard.worker.tools.sanitizer import NO_SHARED_MEMORY
from tests.jobs import by_impl, run, source

pytestmark = [pytest.mark.gpu, pytest.mark.nvidia, pytest.mark.slow]

TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
FAULTS = (Path(__file__).parent / "sources/faults.cu").read_text()
KERNELS = """
from kernelyard import load_kernels
kernels = load_kernels("faults.cu")

def add(name):
    @suite.impl(name)
    def call(x):
        y, spare = torch.empty_like(x), torch.empty(128, device=x.device)
        getattr(kernels, name)[(len(x) + 127) // 128, 128](x, y, spare, len(x))
        return y
"""
TRITON = """
import triton, triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 1024})], key=["n"])
@triton.jit
def double(x, y, n, MASK: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, (at < n) | (not MASK))  # memcheck
    tl.store(y + at, 2 * values, at < n)

def call(x, mask):
    y = torch.empty_like(x)
    double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), mask)
    return y
"""


def marked_lines(text):
    """For each function, the tool that a comment in it names, and that comment's line."""
    marks, name = {}, None
    for number, line in enumerate(text.splitlines(), 1):
        name = (re.findall(r"(?:__global__ void|def) (\w+)", line) or [name])[0]
        if mark := re.search(r"(?://|#) (\w+check)$", line):
            marks[name] = (mark[1], number)
    return marks


@pytest.mark.nvcc
@pytest.mark.parametrize("tools", [TOOLS[:3], TOOLS[3:]], ids=["accesses", "barriers"])
def test_each_kind_of_fault_is_found_at_its_line(node, tools):
    """On sm_90 a wrong mask is also an illegal instruction, which memcheck would report first."""
    marks = {name: mark for name, mark in marked_lines(FAULTS).items() if mark[0] in tools}
    names = list(marks)
    names.insert(3, "right")
    code = source({"n": [1000]}, KERNELS + "".join(f"add({name!r})\n" for name in names))
    code["files"]["faults.cu"] = FAULTS
    job, _ = run(node, "test", device="cuda", source=code, sanitize=tools)
    rows = by_impl(job)
    assert (job.state, rows["right"].status, rows["right"].findings) == ("failed", "ok", [])
    if NO_SHARED_MEMORY in job.warnings:
        del marks["adds_unwritten_shared_memory"]
    for name, (tool, line) in marks.items():
        assert rows[name].status == "wrong"
        assert {(found.tool, found.kernel.partition("(")[0]) for found in rows[name].findings} == {
            (tool, name)
        }
        assert any(f"faults.cu:{line}" in found.lines for found in rows[name].findings), name
    if "memcheck" in tools:
        assert rows["writes_one_too_many"].findings[0].count == 1


def test_a_triton_fault_is_found_at_its_line_in_pytest(node):
    tests = f"import torch\n{TRITON}" + "".join(
        f"def test_{name}():\n    call(torch.ones(1000, device='cuda'), {mask})\n"
        for name, mask in {"unmasked": False, "masked": True}.items()
    )
    code = {"files": {"test_it.py": tests}}
    job, _ = run(node, "test", device="cuda", suite="rmsnorm", source=code, pytest=[], sanitize=["memcheck"])
    assert [test.outcome for test in job.tests] == ["failed", "passed"]
    assert f"test_it.py:{marked_lines(tests)['double'][1]}" in job.tests[0].message


@pytest.mark.nvcc
def test_our_own_operators_are_clean(node):
    code = {"files": {"every_launch.py": (Path(__file__).parents[1] / "ops/every_launch.py").read_text()}}
    command = ["python", "every_launch.py"]
    job, log = run(node, "test", device="cuda", suite="rmsnorm", source=code, command=command, sanitize=TOOLS)
    assert (job.state, job.findings, log.count("done\n")) == ("passed", [], len(TOOLS))


def test_a_profile_has_the_kernels_of_one_call_and_of_other_threads(node):
    backward = """
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(leaf * leaf, leaf, torch.ones_like(x))[0]
    """
    code = source({"n": [1 << 24]}, TRITON, triton="return call(x, True)", backward=backward)
    job, _ = run(node, device="cuda", source=code, modes=["call"], profile=True)
    assert job.state == "passed"
    [kernel], with_backward = (row.profile.kernels for row in job.rows)
    assert kernel.name == "double"
    assert 0.3 < kernel.dram_share <= kernel.memory_share <= 1
    assert 0 < kernel.compute_share < 1
    assert 0 < kernel.achieved_occupancy <= 1
    assert kernel.stalls
    assert len(with_backward) > 2
    assert [file.name for file in job.files] == [name for row in job.rows for name in row.profile.files]
