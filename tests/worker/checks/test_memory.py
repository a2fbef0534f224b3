"""Accesses out of bounds, and uninitialised memory, with no sanitizer."""

from pathlib import Path

import pytest

from tests.jobs import DEVICES, by_impl, run, source

MOVE = """
__global__ void move(float* target, int at, const float* source, int index, float keep) {
  target[at] = source[index] + (keep ? keep * target[at] : 0.f);
}
"""
STRAYS = {"files": {"suite.py": Path(__file__).with_name("strays.py").read_text(), "move.cu": MOVE}}
CAUSES = {
    "writes_past_result": "writes 1 element past the end of result 0",
    "writes_before_result": "before the start of result 0",
    "writes_past_argument": "past the end of argument 0 (`x`)",
    "writes_past_temporary": "float32 tensor of shape [7]",
    "resized": "past the end of result 0",
    "adds_past_result": "past the end of result 0",
    "copies_guard_to_guard": "past the end of result 0",
    "in_an_operator": "past the end of result 0",
    "uses_a_read_past": "reads past the end of argument 0",
    "uses_a_read_before": "reads before the start of argument 0",
    "in_a_maximum": "reads past the end of argument 0",
    "adds_to_empty": "uninitialised memory in result 0",
    "unset_workspace": "uninitialised memory in a tensor that it allocates",
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["test", "bench"])
def test_each_stray_access_is_named(node, device, kind):
    job, _ = run(node, kind, source=STRAYS, device=device)
    assert len(job.rows) == 2 * (1 + len(CAUSES))
    for row in job.rows:
        assert (row.status, row.warnings) == ("ok" if row.impl == "right" else "wrong", []), row.impl
        assert CAUSES.get(row.impl, "") in (row.detail or ""), row.impl


@pytest.mark.gpu
@pytest.mark.nvidia
def test_guard_pages_find_reads_whose_values_go_unused(node):
    causes = {
        "drops_a_read_past": "reads past the end of argument 0 (`x`)",
        "drops_a_read_before": "reads before the start of argument 0 (`x`)",
        "drops_a_read_past_result": "reads past the end of result 0",
    }
    impls = [*causes, "reads_past_on_purpose", "right", "writes_past_on_purpose"]
    job, _ = run(node, "test", source=STRAYS, device="auto", impls=impls, params={"n": [1000]})
    rows = by_impl(job)
    assert [rows[impl].status for impl in impls[3:]] == ["ok", "ok", "wrong"]
    for impl, cause in causes.items():
        assert cause in rows[impl].detail


@pytest.mark.parametrize("device", DEVICES)
def test_allow_overread_allows_no_write(node, device):
    impls = ["reads_past_on_purpose", "writes_past_on_purpose"]
    rows = by_impl(run(node, "test", source=STRAYS, device=device, impls=impls, params={"n": [1000]})[0])
    assert [rows[impl].status for impl in impls] == ["ok", "wrong"]


def test_a_stray_write_is_never_run_unguarded_to_be_timed(node):
    job, _ = run(node, source=STRAYS, impls=["writes_past_result"], time_wrong=True)
    assert [(row.status, row.timings) for row in job.rows] == [("wrong", {})] * 2


@pytest.mark.parametrize("device", DEVICES)
def test_a_call_that_guards_would_break_still_passes_and_says_so(node, device):
    [row] = run(
        node, "test", source=source(grows="torch.empty(1, device=x.device).resize_(99)"), device=device
    )[0].rows
    assert row.status == "ok"
    assert "memory accesses were not checked" in row.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_compiled_code_runs_compiled_under_guards(node, device):
    prelude = """
        def work(x):
            assert torch.compiler.is_compiling()
            half = x.clone()
            torch._dynamo.graph_break()
            return x + half

        backend = "inductor" if torch.cuda.is_available() else "aot_eager"
        suite.impl("compiled")(torch.compile(work, backend=backend))
    """
    [row] = run(node, "test", source=source(prelude=prelude), device=device)[0].rows
    assert (row.status, row.warnings) == ("ok", [])


@pytest.mark.gpu
def test_a_result_of_6_gib_is_checked_and_timed(node):
    if min(device.memory_mib for device in node.devices if device.vendor != "cpu") < 78_000:
        n = 1 << 26  # Still several chunks.
    else:
        n = 6 << 28
    job, _ = run(
        node, source=source({"n": [n]}, right="pass", last="x = x.clone(); x[-1] += 9"), device="auto"
    )
    assert [(row.status, bool(row.timings)) for row in job.rows] == [("ok", True), ("wrong", False)]
    assert f"at [{n - 1}]" in job.rows[1].detail


@pytest.mark.parametrize("device", DEVICES)
def test_a_tensor_that_is_set_to_anothers_storage_still_shares_it(node, device):
    """As Triton's interpreter does with each argument."""
    body = """
    out = torch.empty_like(x)
    x.new_empty(0).set_(out.untyped_storage(), 0, out.shape, out.stride()).copy_(x * 2)
    return out
    """
    [row] = run(node, "test", source=source(shares=body), device=device)[0].rows
    assert (row.status, row.warnings) == ("ok", [])
