"""Each example, run as its docstring says."""

import subprocess
import sys
from pathlib import Path

import pytest

from kernelyard.schema import Job
from tests.serving import environment

EXAMPLES = Path(__file__).parents[1] / "examples"
DEVICES = ["cpu", pytest.param("auto", marks=pytest.mark.gpu)]


def kernelyard(example, *args):
    command = [sys.executable, "-m", "kernelyard", *args, "--format", "json"]
    done = subprocess.run(command, cwd=EXAMPLES / example, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return Job.model_validate_json(done.stdout)


def assert_timed(job, *impls):
    assert {(row.impl, row.status) for row in job.rows} == {(impl, "ok") for impl in impls}
    mode, timer = ("call", "wall") if job.device.vendor == "cpu" else ("cold", "graph")
    assert {row.timings[mode].timer for row in job.rows} == {timer}


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_triton(device):
    interpreter = ["--env", "TRITON_INTERPRET=1"] if device == "cpu" else []
    assert_timed(
        kernelyard("triton", "bench", "suite.py", "--device", device, *interpreter), "triton", "torch"
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_attention(device):
    assert_timed(kernelyard("attention", "bench", "suite.py", "--device", device), "fused")


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_moe(device):
    job = kernelyard("moe", "bench", "suite.py", "--device", device)
    assert_timed(job, "chosen experts", "every expert")
    assert all(timing.gbps for row in job.rows for timing in row.timings.values())


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_fp8_product(device, tmp_path):
    (shapes := tmp_path / "shapes.csv").write_text("layer,n,k\nwide,512,64\ntall,64,512\n")
    job = kernelyard("fp8_product", "bench", "suite.py", "--device", device, "--cases", shapes)
    assert_timed(job, "packed", "packs in each call")
    assert {row.params["layer"] for row in job.rows} == {"wide", "tall"}


@pytest.mark.gpu
def test_matmul():
    assert_timed(kernelyard("matmul", "bench", "suite.py", "-p", "stages=2"), "triton")


@pytest.mark.gpu
def test_cuda():
    assert_timed(kernelyard("cuda", "bench", "suite.py"), "saxpy.cu", "torch")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "arch"),
    [
        pytest.param("cuda", b"sm_90", marks=pytest.mark.nvcc),
        pytest.param("rocm", b"gfx942", marks=pytest.mark.hip),
    ],
)
def test_cuda_builds_for_either_vendor_without_a_gpu(backend, arch, tmp_path):
    env = environment(backend=backend, cache_dir=tmp_path)
    env |= {"TORCH_CUDA_ARCH_LIST": "9.0", "PYTORCH_ROCM_ARCH": "gfx942"}
    subprocess.run([sys.executable, EXAMPLES / "cuda/suite.py"], env=env, check=True)
    (library,) = (path.read_bytes() for path in tmp_path.rglob("*.so"))
    assert arch in library and b"saxpy" in library


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_extension(device):
    tested = kernelyard("extension", "test", "--pytest", "tests", "--device", device)
    assert [test.outcome for test in tested.tests] == ["passed"] * 4
    assert_timed(kernelyard("extension", "bench", "suite.py", "--device", device), "leaky", "torch")
    assert not (EXAMPLES / "extension/build").exists()


@pytest.mark.slow
@pytest.mark.nvcc
def test_the_extensions_gpu_half_compiles(tmp_path):
    from torch.utils.cpp_extension import include_paths

    from kernelyard.builder.toolkits import find_toolkit

    flags = ["-std=c++17", "-DWITH_GPU", "-DTORCH_TARGET_VERSION=0x020A000000000000ULL", "-c"]
    flags += [f"-I{path}" for path in include_paths()]
    sources = (EXAMPLES / "extension/csrc").iterdir()
    subprocess.run([find_toolkit("cuda").compiler, *flags, *sources], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bindings.o", "kernel.o"]
