"""Every GPU row says what one call launches, and a comparison says what changed."""

import pytest

from tests.jobs import by_impl, run, source

pytestmark = pytest.mark.slow

KERNEL = """__global__ void twice(const float* x, float* y) {
  __shared__ float tile[128];
  const int at = blockIdx.x * 128 + threadIdx.x;
  tile[threadIdx.x] = x[at], __syncthreads(), y[at] = tile[threadIdx.x] * 2;
}"""
PRELUDE = """
import triton, triton.language as tl
from kernelyard import load_kernels
kernels = load_kernels("twice.cu")

@triton.autotune([triton.Config({"BLOCK": 256}, num_warps=w) for w in (1, 2)], [])
@triton.jit
def tuned(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))
"""
BODIES = {
    "cu": "y = torch.empty_like(x); kernels.twice[len(x) // 128, 128, 1024](x, y); return y",
    "synchronises": "x[0].item()",
    "exits": "torch.cuda.is_current_stream_capturing() and os._exit(1)",
    "triton": "y = torch.empty_like(x); tuned[len(x) // 256,](x, y); return y",
    "torch": "x = x.clone().neg_().neg_()",
}


def suite(**bodies):
    files = source({"n": [1 << 20]}, PRELUDE, **bodies)["files"]
    return {"files": files | {"twice.cu": KERNEL}}


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "modes"), [("test", None), ("bench", ["cold"]), ("bench", ["call"])])
def test_each_row_lists_its_kernels(node, kind, modes):
    bodies = {name: body for name, body in BODIES.items() if name != "exits" or kind == "test"}
    job, _ = run(node, kind, source=suite(**bodies), device="auto", **{"modes": modes} if modes else {})
    rows = by_impl(job)
    assert job.state == "passed"
    assert all(row.kernels and list(row.timings) == (modes or []) for row in job.rows)
    [twice] = rows["cu"].kernels
    assert (twice.name, twice.grid, twice.block) == ("twice", [8192, 1, 1], [128, 1, 1])
    assert (twice.local_bytes, twice.shared_bytes, twice.occupancy) == (0, 1536, 1)
    assert rows["cu"].peak_memory_bytes == 4 << 20
    assert rows["triton"].choice.startswith("BLOCK=256, num_warps=")
    assert sorted(kernel.launches for kernel in rows["torch"].kernels) == [1, 1, 2]
    assert rows["torch"].peak_memory_bytes == 8 << 20
    assert any("add" in kernel.name.lower() for kernel in rows["synchronises"].kernels)


@pytest.mark.gpu
def test_a_slower_row_gets_its_cause_and_the_job_keeps_the_diff(node):
    baseline = suite(cu=BODIES["cu"], torch="pass")
    edited = suite(cu=BODIES["cu"], torch="x = x.clone()")
    loop = "for (int i = 0; i < 200; ++i) { float w = 1 + v * v; v = v * w / w; }"  # randn can give 0.
    divides = f"float v = tile[threadIdx.x]; {loop} y[at] = v * 2;"
    edited["files"]["twice.cu"] = KERNEL.replace("), y[at] = tile[threadIdx.x] * 2;", f"); {divides}")
    job, _ = run(node, source=edited, baseline=baseline, device="auto", modes=["cold"])
    rows = by_impl(job)
    assert "division" in rows["cu"].kernel_changes[0]
    assert "the machine code differs" in rows["cu"].kernel_changes[1]
    assert rows["torch"].kernel_changes[0] == "2 launches, from 1: a copy is new"
    assert rows["torch"].baseline_peak_memory_bytes == 4 << 20
    assert [file.name for file in job.files] == ["machine-code.diff"]


def test_a_row_says_which_variant_tuning_chose_and_a_comparison_that_it_changed(node):
    def side(*delays):
        variants = f"[partial(lambda delay, x: time.sleep(delay) or x + x, delay) for delay in {delays}]"
        return source(prelude=f"from functools import partial\nsuite.setup('tuned')(lambda: {variants})")

    job, _ = run(node, source=side(0.05, 0.02), baseline=side(0.001, 0.03, 0.04))
    [row] = job.rows
    assert (row.choice, row.baseline_choice, row.kernels) == ("delay=0.02", "delay=0.001", None)
    assert row.kernel_changes == ["tuning chose delay=0.02, from delay=0.001"]
