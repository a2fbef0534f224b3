"""The causes of the benchmark's plants, from real machine code, and the order of several."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from kernelyard.builder.toolkits import find_toolkit
from kernelyard.schema import KernelFacts
from kernelyard.tasks.suite.causes import Observed, causes, code_diffs
from kernelyard.worker.facts.listings import listings
from kernelyard.worker.facts.machine_code import read_library
from kernelyard.worker.facts.names import kernel_name
from kernelyard.worker.facts.targets import MODELS
from kernelyard.worker.protocol import CallFacts, Listing

ARCHS = [pytest.param("sm_90", marks=pytest.mark.nvcc), pytest.param("gfx942", marks=pytest.mark.hip)]
COPY = "at::native::elementwise_kernel<128, 4, at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)>"
ADD = "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, int>"


def kernel(name="k", **facts):
    usual = {"grid": [64, 1, 1], "block": [256, 1, 1], "registers": 128, "local_bytes": 0, "occupancy": 0.75}
    return KernelFacts(name=name, arch="sm_90", **usual | facts)


def seen(*kernels, code=None, **facts):
    listing = {"k": Listing(instructions=code, digest=repr(code))} if code else {}
    return Observed(CallFacts(kernels=list(kernels), **facts), listing)


@pytest.mark.parametrize(
    ("after", "lines"),
    [
        (
            seen(kernel(local_bytes=544, registers=40)),
            ["spills 544 bytes a thread, from none (registers 128 → 40)"],
        ),
        (
            seen(kernel(occupancy=0.25, occupancy_limit="shared memory"), code=["EXIT"]),
            ["occupancy 75% → 25%, limited by shared memory", "the machine code is identical"],
        ),
        (seen(kernel(), kernel(COPY, launches=2)), ["3 launches, from 1: a copy is new"]),
        (seen(kernel(), kernel("memcpy"), kernel(COPY)), ["3 launches, from 1: a copy is new"]),
        (seen(kernel(ADD)), ["launches vectorized_elementwise_kernel (CUDAFunctor_add) in place of k"]),
        (seen(kernel(block=[32, 1, 1], grid=[512, 1, 1])), ["blocks of 32 threads, from 256"]),
        (seen(kernel(grid=[16, 1, 1])), ["4.00 times fewer blocks"]),
        (seen(kernel(), choice="BLOCK=64"), ["tuning chose BLOCK=64, from BLOCK=128"]),
        (seen(kernel(), peak_memory_bytes=9_000_000), ["peak memory 9.00 MB, from 2.00"]),
        (
            seen(kernel(), code=["FADD R0, R0, R0", "EXIT"]),
            [
                "its launches, spills, occupancy and tuning have not changed",
                "the machine code differs (1 → 2 instructions)",
            ],
        ),
        (  # More occupancy seldom makes a kernel slower, so it comes second.
            seen(kernel(occupancy=1), peak_memory_bytes=9_000_000),
            ["peak memory 9.00 MB, from 2.00", "occupancy 75% → 100%"],
        ),
        (seen(kernel(local_bytes=None, occupancy=None)), ["none of the facts that can be read has changed"]),
        (seen(), []),
    ],
)
def test_what_changed_is_said_and_nothing_else(after, lines):
    before = seen(kernel(), code=["EXIT"], choice="BLOCK=128", peak_memory_bytes=2_000_000)
    assert causes(before, after, slower=True) == lines


@pytest.fixture(scope="module")
def plants():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        yield __import__("why").PLANTS
    del sys.modules["why"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    @cache
    def compiled(text, arch, again=False):
        folder, model = tmp_path_factory.mktemp("kernel"), MODELS[arch]
        (folder / "kernel.cu").write_text(text)
        toolkit = find_toolkit(model.backend)
        hip = ["-xhip", f"--offload-arch={arch}", f"--rocm-path={toolkit.home}", "-includehip/hip_runtime.h"]
        flags = hip if model.backend == "rocm" else [f"-gencode=arch=compute_90,code={arch}", "--no-compress"]
        subprocess.run([toolkit.compiler, *flags, "-O3", "-c", "kernel.cu"], cwd=folder, check=True)
        [(symbol, usage)] = read_library(folder / "kernel.o", model).items()
        name = kernel_name(symbol)
        occupancy, limit = model.occupancy(usage, 256, 0)
        facts = {"registers": usage.registers, "local_bytes": usage.local_bytes, "occupancy": occupancy}
        launched = CallFacts(kernels=[kernel(name, occupancy_limit=limit, **facts)])
        return Observed(launched, listings([name], {}, [folder / "kernel.o"], arch))

    return compiled


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "name"),
    [
        *(
            pytest.param("sm_90", name, marks=pytest.mark.nvcc)
            for name in ("tighter launch bounds", "scalar loads", "a division", "a double")
        ),
        *(pytest.param("gfx942", name, marks=pytest.mark.hip) for name in ("a division", "a double")),
    ],
)
def test_an_edit_to_a_kernel_file_is_named_first(plants, compiled, arch, name):
    plant = plants[f".cu: {name}"]
    [file] = (file for file in plant.files if file.endswith(".cu"))
    before, after = (compiled(files[file], arch) for files in (plant.files, plant.edited))
    first, second = causes(before, after, slower=True)
    assert plant.expected in first
    assert "the machine code differs" in second
    [diff] = code_diffs("a row", before, after).values()
    launched = {"kernel.cu": "kernel", "norm.cu": "normalise"}[file]
    assert diff.startswith(f"--- baseline: {launched}\n+++ source: {launched}, in a row\n@@")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_the_same_kernel_built_elsewhere_is_identical(plants, compiled, arch):
    text = plants[".cu: a division"].files["kernel.cu"]
    before, after = compiled(text, arch), compiled(f"// A comment.\n{text}", arch, again=True)
    assert causes(before, after, slower=True)[1] == "the machine code is identical"
    assert not code_diffs("a row", before, after)


@triton.jit
def product(x, y, PLAIN: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tile = tl.load(x + at)
    tl.store(y + at, tile * tile if PLAIN else tl.dot(tile, tile))


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_tritons_code_is_read_too(arch):
    def observed(plain):
        target = GPUTarget("cuda", 90, 32) if arch == "sm_90" else GPUTarget("hip", arch, 64)
        signature = {"x": "*fp32", "y": "*fp32", "PLAIN": "constexpr"}
        built = triton.compile(triton.compiler.ASTSource(product, signature, {"PLAIN": plain}), target)
        code = listings(["product"], {built.name: [built.kernel]}, [], arch)
        return Observed(CallFacts(kernels=[kernel("product")]), code)

    assert causes(observed(False), observed(True), slower=True)[0].startswith("no tensor-core instructions")
