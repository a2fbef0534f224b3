from xml.etree import ElementTree

import pytest

from kernelyard.report import render
from kernelyard.report.kernel_changes import kernel_changes
from kernelyard.schema import Job, KernelFacts, Row


def kernel(name="norm", **facts):
    usual = {"registers": 128, "local_bytes": 0, "shared_bytes": 0, "occupancy": 0.75}
    return KernelFacts(name=name, arch="sm_90", **usual | facts)


def job(*rows):
    return Job(kind="test", state="passed", request={"compile_for": ["sm_90"]}, rows=list(rows))


def row(n, after, before=None):
    compared = {"baseline_kernels": before, "kernel_changes": kernel_changes(before, after)} if before else {}
    return Row(params={"compile_for": "sm_90", "n": n}, impl="mine", status="ok", kernels=after, **compared)


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ([kernel()], [kernel(registers=120, grid=[2, 1, 1])], []),
        ([kernel(local_bytes=None, occupancy=None)], [kernel(local_bytes=8)], []),
        (
            [kernel()],
            [kernel("renamed", local_bytes=544, registers=40)],
            ["spills 544 bytes a thread, from none (registers 128 → 40)"],
        ),
        ([kernel(local_bytes=8)], [kernel()], ["spills nothing, from 8 bytes a thread"]),
        (
            [kernel()],
            [kernel(occupancy=0.25, occupancy_limit="shared memory")],
            ["occupancy 75% → 25%, limited by shared memory"],
        ),
        ([kernel()], [kernel("copy", launches=2), kernel()], ["3 launches, from 1: copy is new"]),
        ([kernel(), kernel("copy")], [kernel()], ["1 launch, from 2: copy is gone"]),
        (
            [kernel("a"), kernel("b", occupancy=1)],
            [kernel("b"), kernel("a")],
            ["b: occupancy 100% → 75%"],
        ),
        ([kernel(config="A")], [kernel(config="B", local_bytes=8), kernel(config="A")], []),
        ([kernel(variant=1)], [kernel(variant=1), kernel("other", variant=2)], []),
        (
            [kernel(config="A"), kernel(config="B")],
            [kernel(config="A"), kernel(config="B", problem="needs more")],
            ["norm [B]: now needs more"],
        ),
    ],
)
def test_changes_say_what_moved_and_no_more(before, after, lines):
    assert kernel_changes(before, after) == lines


def test_rows_with_one_cause_share_a_line_in_every_format():
    ended = job(*(row(n, [kernel(local_bytes=544)], [kernel()]) for n in range(3)))
    for format, count in {"text": 1, "md": 1, "json": 3}.items():
        assert render(ended, format).count("spills 544 bytes a thread") == count
    cases = ElementTree.fromstring(render(ended, "junit").encode()).iter("testcase")
    assert ["spills 544 bytes a thread" in case.findtext("system-out") for case in cases] == [True] * 3


def test_a_comparison_with_no_change_says_so():
    assert "No kernel's" in render(job(row(1, [kernel()], [kernel()])), "text")
    assert "baseline" not in render(job(row(1, [kernel()])), "text")


def test_a_line_covers_the_candidates_that_fit_and_a_missing_fact_is_no_zero():
    facts = {"A": {"registers": 32}, "B": {}, "C": {"registers": 255, "problem": "needs more"}}
    candidates = [kernel(config=config, local_bytes=None, **more) for config, more in facts.items()]
    assert "| norm (2 of 3 fit) | 32–128 | - | 0 | 75% |" in render(job(row(1, candidates)), "md")


def timed(n, ratio, verdict, *lines, caught=0.033):
    change = {"ratio": ratio, "low": ratio, "high": ratio, "verdict": verdict, "baseline_us": 1}
    change |= {"regression": ratio > 1.03, "smallest_caught": caught}
    timing = {"median_us": ratio, "low_us": 1, "high_us": 3, "samples": 9, "timer": "graph", "change": change}
    return Row(params={"n": n}, impl="mine", status="ok", timings={"cold": timing}, kernel_changes=lines)


def test_a_failed_gate_gives_its_causes_before_its_table_and_says_what_it_could_catch():
    slower = [timed(n, 2, "slower", "spills 8 bytes", "the machine code differs") for n in (2, 3)]
    rows = [timed(1, 0.5, "faster", "wider loads"), *slower, timed(4, 1, "unsure", caught=0.08)]
    ended = Job(kind="bench", state="failed", request={}, rows=rows)
    text = " ".join(render(ended, "text").split())
    order = [
        "mine (n=2) and 1 more: slower: spills 8 bytes; the machine code differs",
        "mine (n=1): faster: wider loads",
        "Regressions",
        "could have caught is 3.3%, or 8.0% in its noisiest row. An unsure row",
    ]
    assert sorted(order, key=text.index) == order
    [failure, *_] = ElementTree.fromstring(render(ended, "junit").encode()).iter("failure")
    assert "spills 8 bytes" in failure.text


def test_a_long_name_keeps_what_tells_it_apart():
    name = "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, int>"
    assert "vectorized_elementwise_kernel (CUDAFunctor_add)" in render(job(row(1, [kernel(name)])), "text")
