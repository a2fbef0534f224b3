"""Real compiles for GPUs that are not here."""

import json
import re
import subprocess
import sys
from operator import itemgetter
from pathlib import Path

import pytest

from kernelyard.errors import Refused
from kernelyard.node import Node
from kernelyard.report import render
from kernelyard.schema import Request
from kernelyard.settings import Settings
from kernelyard.tasks import validate
from tests.gpus.fake_nvml import Card, install
from tests.jobs import run, source

pytestmark = pytest.mark.slow

ARCHS = ["gfx942", "gfx950", "sm_90"]
FILES = {"suite.py": "portability.py", "portability_kernels.py": "portability_kernels.py"}
PORTABILITY = {"files": {name: Path(__file__).with_name(file).read_text() for name, file in FILES.items()}}
KERNELS = """
template <typename T, int N>
__global__ void fill(T* x) {
  __shared__ T tile[N];
  tile[threadIdx.x] = x[0], __syncthreads(), x[1] = tile[5];
}

__global__ void rows(float (*x)[4]) { x[threadIdx.x][1] = 0; }

__global__ void __launch_bounds__(256, BLOCKS) norm(float* x, int stride) {
  float values[64], sum = 0;
#pragma unroll
  for (int k = 0; k < 64; ++k) values[k] = x[k * stride + threadIdx.x], sum += values[k] * values[k];
#pragma unroll
  for (int k = 0; k < 64; ++k) x[k * stride + threadIdx.x] = values[k] / sum;
}
"""
LOAD = """
from kernelyard import load_kernels
k = load_kernels("k.cu", flags=["-DBLOCKS={blocks}"], names={names})
"""
STATIC_SHARED = "sum; __shared__ float s[256]; s[threadIdx.x] = x[0], __syncthreads(), sum = s[stride % 7];"
TRACED = """
import torch
from suite import suite
x = torch.randn(64 * 256, device="cuda")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    for impl in suite.impls.values():
        impl.setup()(x)
    torch.cuda.synchronize()
profile.export_chrome_trace("trace.json")
"""


def kernel_file(text=KERNELS, blocks=1, names=None, **bodies):
    suite = source(prelude=LOAD.format(blocks=blocks, names=names), **bodies)
    return {"files": suite["files"] | {"k.cu": text}}


def compile_for(node, archs, **fields):
    job, _ = run(node, "test", compile_for=archs, device="auto", **fields)
    return job, {(row.impl, row.params["compile_for"]): row for row in job.rows}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def node(cache, private_directories):
    """Its one GPU is busy throughout."""
    with pytest.MonkeyPatch.context() as patch:
        install(patch, [Card("GPU-aaaa", compute={4_000_000: 500}, utilization=100)])
        with Node(Settings(lease_dir=cache / "leases", cache_dir=cache, max_wait_s=1)) as node:
            assert not node.statuses()[0].idle
            yield node


@pytest.fixture(scope="module")
def compiled(node):
    return compile_for(node, ARCHS, source=PORTABILITY)


@pytest.fixture
def rows(compiled):
    return compiled[1]


def test_the_job_uses_no_device_and_says_that_nothing_was_run(compiled):
    job, rows = compiled
    assert (job.state, job.error.kind, job.device) == ("failed", "check", None)
    assert all("Nothing was run" in render(job, format) for format in ("text", "md", "junit", "json"))
    assert {row.params["n"] for row in rows.values()} == {4096}  # Not the CPU's cases.


@pytest.mark.parametrize(
    ("impl", "failing", "words"),
    [
        ("tile", ["gfx942"], r"98,304 bytes of shared memory.* 65,536"),
        ("pruned", ["gfx942"], "none of 2 tuning candidates"),
        ("fnuz", ["sm_90"], "does not compile for sm_90.*fp8e4b8"),
        ("nvidia_option", ["gfx942", "gfx950"], "maxnreg"),
        ("bad_packing", ["gfx942", "gfx950"], "maxnreg"),
        ("tall_grid", ["sm_90"], "70,000 blocks along y"),
        ("refuses_amd", ["gfx942", "gfx950"], r"suite.py:\d+: NotImplementedError"),
        ("crashes_on_gfx950", ["gfx950"], "signal 6"),
        ("typo", ARCHS, "AttributeError"),
        ("ptx", ["gfx942", "gfx950"], "inline PTX"),
        ("asserts", ["sm_90"], r"sm_90: a static assertion failed \(in `tl.static_assert\(ON_AMD\)`\)$"),
        ("no_allocator", ["sm_90"], "^describes needs memory .* triton.set_allocator"),
        ("allocator", [], ""),
        ("float_grid", ARCHS, r"^suite.py:\d+: TypeError: 'float' object"),
        ("empty_grid", [], ""),
        ("too_few_arguments", ARCHS, r"^suite.py:\d+: TypeError: .* missing 2"),
        ("cpu_tensor", ARCHS, "^copy is given a CPU tensor for `out`"),
        ("cpu_scalar", ARCHS, "^copy is given a CPU tensor for `x`"),
        ("pinned_a_copy", ARCHS, "CPU tensor"),
    ],
)
def test_a_row_fails_only_on_the_targets_where_it_would(rows, impl, failing, words):
    assert [rows[impl, arch].status for arch in ARCHS] == ["raised" if a in failing else "ok" for a in ARCHS]
    assert all(re.search(words, rows[impl, arch].detail) for arch in failing)


@pytest.mark.parametrize(
    ("impl", "words"),
    [
        ("torch", "no Triton kernel"),
        ("extension", "C++ extension unbuilt"),
        ("native", "native operator portability::native"),
        ("reads_a_result", "reads values"),
        ("autocast", "autocast"),
        ("unknown_property", "pci_bus_id"),
        ("amd_only", "is for AMD"),
        ("legacy_type", "needs a GPU"),
    ],
)
def test_kernels_that_cannot_be_found_skip_their_row(rows, impl, words):
    assert rows[impl, "sm_90"].status == "skipped"
    assert words in rows[impl, "sm_90"].detail


@pytest.mark.parametrize(
    ("impl", "launches", "grid"),
    [
        ("huge", 1, [1 << 20, 1, 1]),
        ("asks_the_gpu", 1, [304, 1, 1]),
        ("reads_lengths", 1, [5, 2, 7]),
        ("packed", 1, [6, 1, 1]),
        ("sets_a_flag", 1, [4, 2, 1]),
        ("after_the_flag", 1, [4, 1, 1]),
        ("backward", 2, [4, 1, 1]),
        ("reads_a_gradient", 1, [4, 1, 1]),
        ("checkpointed", 3, [4, 1, 1]),
        ("operator", 1, [4, 1, 1]),
        ("compiled", 1, [4, 1, 1]),
        ("random_state", 1, [4, 1, 1]),
        ("compares_storages", 1, [4, 1, 1]),
        ("empty_cpu_tensor", 1, [4, 1, 1]),
        ("pinned", 3, [4, 1, 1]),
        ("moved_module", 1, [4, 1, 1]),
    ],
)
def test_launches_are_found_with_their_real_arguments(rows, impl, launches, grid):
    assert [rows[impl, arch].status for arch in ARCHS] == ["ok"] * 3
    [kernel] = rows[impl, "gfx942"].kernels
    assert (kernel.name, kernel.launches, kernel.grid, kernel.block) == ("copy", launches, grid, [256, 1, 1])


def test_each_candidate_is_listed_and_one_that_fits_is_enough(rows, cache):
    for impl in ("tuned", "listed", "heuristic", "own_tuner"):
        row = rows[impl, "gfx942"]
        assert row.status == "ok"
        assert sorted(bool(kernel.problem) for kernel in row.kernels) == [False, True]
    misfit, fit = rows["tuned", "gfx942"].kernels
    assert (misfit.shared_bytes, misfit.occupancy, fit.shared_bytes) == (98_304, None, 65_536)
    assert "STAGES=3" in fit.config
    assert (fit.occupancy, fit.occupancy_limit) == (4 / 32, "shared memory")
    assert not list(cache.rglob("*.autotune.json"))  # A real run would take that for its choice.


def test_fp8_in_software_is_a_warning(rows):
    assert [bool(rows["e4m3fn", arch].warnings) for arch in ARCHS] == [True, False, False]


def test_figures_are_those_of_tritons_own_specialisation(rows, monkeypatch, tmp_path):
    """Real tensors on the CPU specialise a launch as those on a GPU do, and NVIDIA's tool reads the code."""
    import torch
    import triton
    from triton.backends.compiler import GPUTarget

    from tests.tasks.portability_kernels import copy

    class Driver:
        get_current_device = get_current_stream = staticmethod(lambda *_: "compile_for")
        get_current_target = staticmethod(lambda: GPUTarget("cuda", 90, 32))

    monkeypatch.setattr(triton.runtime.driver, "_active", Driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    x = torch.empty(4096)
    for impl, values in (("aligned", x), ("misaligned", x[1:-15])):
        kernel = copy.run(values, x, len(values), 4096, grid=(1,), warmup=True)
        (cubin := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
        [facts] = rows[impl, "sm_90"].kernels
        assert f"REG:{facts.registers} STACK:{facts.local_bytes} " in usage
        assert facts.shared_bytes == kernel.metadata.shared
    assert rows["aligned", "sm_90"].kernels[0].registers != rows["misaligned", "sm_90"].kernels[0].registers


@pytest.mark.gpu
@pytest.mark.nvidia
@pytest.mark.nvcc
def test_figures_are_those_that_the_gpu_reports_for_the_same_suite(node, tmp_path):
    import torch

    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    bodies = {
        "tile": "launch_tile(tile, x, STAGES=stages(96))",
        "copy": "launch_copy(x, block=4096)",
        "spills": "k.norm[(2, 3), 256, 1024](x, 256)",
    }
    imports = "from portability_kernels import *\n"
    files = kernel_file(KERNELS.replace("sum = 0;", STATIC_SHARED), blocks=6, **bodies)["files"]
    files = PORTABILITY["files"] | files | {"suite.py": imports + files["suite.py"]}
    job, _ = compile_for(node, [arch], source={"files": files}, params={"n": 64 * 256})
    assert job.state == "passed"

    for name, text in (files | {"traced.py": TRACED}).items():
        (tmp_path / name).write_text(text)
    subprocess.run([sys.executable, "traced.py"], cwd=tmp_path, check=True)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    launched = sorted((event for event in events if event.get("cat") == "kernel"), key=itemgetter("ts"))
    ours = [event["args"] for event in launched if "at::native" not in event["name"]]
    assert [(k.registers, k.shared_bytes, k.grid, k.block) for row in job.rows for k in row.kernels] == [
        (facts["registers per thread"], facts["shared memory"], facts["grid"], facts["block"])
        for facts in ours
    ]


def test_a_list_of_cases_is_followed_and_a_job_that_compiled_nothing_fails(node):
    job, _ = compile_for(node, ["gfx942"], source=source(add="pass"), cases=[{"n": 3}, {"n": 5}])
    assert job.error.kind == "empty"
    assert [(row.params["n"], row.status) for row in job.rows] == [(3, "skipped"), (5, "skipped")]


def test_a_device_cannot_be_chosen(node):
    with pytest.raises(Refused, match="uses no GPU"):
        validate("test", Request(compile_for=["sm_90"], device="sm_90"), node.devices, Settings())


@pytest.mark.hip
def test_a_files_kernels_are_told_apart_and_held_to_the_limits(node):
    names = {"small": "fill<float, 64>", "large": "fill<int64_t, 1024>"}
    bodies = {
        "small": "k.small[(2, 3), 64, 1000](x)",
        "large": "k.large[1, 64](x)",
        "greedy": "k.small[1, 64, 65536](x)",
        "unbounded": "k.norm[1, 512](x, 1)",
        "misspelt": "k.nrom[1, 64](x, 1)",
        "host": "k.norm[1, 64](x.cpu(), 1)",
        "of_arrays": "k.rows[1, 64](x)",
    }
    _, rows = compile_for(node, ["gfx942"], source=kernel_file(names=names, **bodies))
    small, large, greedy, unbounded, misspelt, host, _ = rows.values()
    assert [(k.grid, k.shared_bytes) for k in small.kernels + large.kernels] == [
        ([2, 3, 1], 256 + 1000),
        ([1, 1, 1], 8192),
    ]
    assert [row.status for row in rows.values()] == ["ok"] * 2 + ["raised"] * 4 + ["ok"]
    assert "65,792 bytes" in greedy.detail
    assert "launch bound allows 256" in unbounded.detail
    assert "no kernel `nrom`" in misspelt.detail
    assert "norm: argument 1 must be on the GPU" in host.detail


@pytest.mark.nvcc
@pytest.mark.hip
def test_a_baseline_shows_new_spills_and_what_no_longer_compiles(node):
    launch = "k.norm[1, 256](x, 256)"
    nvidia_only = f"{KERNELS}\n#ifdef __HIP__\n#error only for NVIDIA\n#endif\n"
    job, rows = compile_for(
        node,
        ["gfx942", "sm_90"],
        source=kernel_file(nvidia_only, blocks=6, norm=launch, added=launch),
        baseline=kernel_file(norm=launch, removed=launch),
    )
    assert job.state == "failed"
    assert rows["norm", "gfx942"].status == "raised"
    assert re.search(
        "k.cu does not compile for gfx942: k.cu:.*only for NVIDIA", rows["norm", "gfx942"].detail
    )
    row = rows["norm", "sm_90"]
    [now], [before] = row.kernels, row.baseline_kernels
    assert (row.status, before.local_bytes, now.registers, now.occupancy) == ("ok", 0, 40, 0.75)
    assert row.kernel_changes[0] == (
        f"spills {now.local_bytes:,} bytes a thread, from none (registers {before.registers} → 40)"
    )
    assert (rows["added", "sm_90"].versus, rows["removed", "sm_90"].versus) == ("new", "lost")


def test_a_suite_that_cannot_be_imported_for_one_target_is_compiled_for_the_others(node):
    broken = PORTABILITY | {"files": PORTABILITY["files"].copy()}
    broken["files"]["suite.py"] += "\nassert not ON_AMD\n"
    job, rows = compile_for(
        node, ["gfx942", "sm_90"], source=broken, baseline={"files": {"suite.py": "1 / 0"}}, impls=["aligned"]
    )
    assert (job.error.kind, list(rows)) == ("suite", [("aligned", "sm_90")])
    assert "gfx942" in job.error.message
    assert any("Nothing was compared" in text and "ZeroDivisionError" in text for text in job.warnings)
