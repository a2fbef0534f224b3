import shutil
from pathlib import Path

import pytest
import torch

from kernelyard.builder import BuildError
from kernelyard.kernels import load_kernels

SOURCES = Path(__file__).parent / "sources"
NAMES = {"fill_sevens": "fill<int64_t, 7>"}
BACKENDS = [pytest.param("cuda", marks=pytest.mark.nvcc), pytest.param("rocm", marks=pytest.mark.hip)]
cuda_only = pytest.mark.parametrize("backend", BACKENDS[:1], indirect=True)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    monkeypatch.setenv("KERNELYARD_BACKEND", request.param)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx950")
    return request.param


@pytest.fixture
def kernels(backend):
    return load_kernels("sources/ordinary.cu", names=NAMES)


@pytest.fixture
def on_gpu():
    return load_kernels("sources/ordinary.cu", names=NAMES)


def test_one_cuda_source_builds_for_both_vendors(kernels):
    assert dir(kernels) == ["echo", "fill_sevens", "scale", "takes_struct", "warp_sums"]
    with pytest.raises(AttributeError, match="no kernel `fill`; the file has scale, echo"):
        kernels.fill[1, 1]


@cuda_only
def test_wrong_arguments_are_refused_by_name(kernels):
    x, out = torch.ones(8), torch.ones(5, dtype=torch.float64)
    for kernel, arguments, message in [
        (kernels.scale, (x, x, 8), r"scale\(x, y, n, factor\) takes 4 arguments, not 3"),
        (
            kernels.scale,
            (x, x.half(), 8, 2.0),
            r"2 \(`y`\) must be a torch.float32 tensor, not torch.float16",
        ),
        (kernels.scale, ([1.0], x, 8, 2.0), "`x`.* must be a tensor or None, not list"),
        (kernels.scale, (x, x, 2**31, 2.0), "`n`.* is int32: 2147483648 is outside"),
        (kernels.scale, (x, x, 8.0, 2.0), "`n`.* must be an integer, not float"),
        (kernels.scale, (x, x, 8, x[0]), "`factor`.* must be a number, not Tensor"),
        (kernels.scale, (x, x, 8, 1e39), "`factor`.* too large"),
        (kernels.scale, (x, x, 8, 2), "`x`.* must be on the GPU, not cpu"),
        (kernels.echo, (out, 2, 0, 0, 0, 0), "`flag`.* outside 0 to 1"),
        (kernels.echo, (out, True, -129, 0, 0, 0), "`small`.* outside -128 to 127"),
        (kernels.echo, (out, True, 0, -1, 0, 0), "`large`.* is uint64"),
        (kernels.echo, (out, True, 0, 0, 256, 0), "`mode`.* is uint8"),
        (kernels.echo, (out, True, 0, 0, 0, "1"), "`real`.* must be a number"),
        (kernels.warp_sums, (x[1:], x, None), "`x`.* multiple of 16 bytes"),
        (kernels.warp_sums, (x.int(), x, None), "`x`.* must be a torch.float32"),
        (kernels.warp_sums, (x, out, None), "`sums`.* must be a torch.float32"),
        (kernels.fill_sevens, (x,), "`out`.* must be a torch.int64"),
        (kernels.takes_struct, ((1, 2),), "`pair`.* cannot be passed"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kernel[1, 1](*arguments)


@cuda_only
def test_wrong_launch_shapes_are_refused(kernels):
    for shape, message in [
        (4, r"write scale\[grid, block\]"),
        ((1.5, 32), "grid must be an integer"),
        ((2**32 + 1, 32), "grid must be from 0"),
        ((1, (1, 1, 1, 1)), "block must have 1 to 3 dimensions"),
        ((1, 32, -1), "shared_bytes must be from 0"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kernels.scale[shape]


def test_the_cache_goes_by_content_with_headers(kernels, tmp_path, capsys):
    capsys.readouterr()
    copy = shutil.copytree(SOURCES, tmp_path / "elsewhere")
    load_kernels(copy / "ordinary.cu", names=NAMES)
    assert capsys.readouterr().err == ""

    (copy / "warp.cuh").write_text('\n#include "absent.h"\n')
    with pytest.raises(BuildError, match=r"warp\.cuh:2.*absent\.h"):
        load_kernels(copy / "ordinary.cu", names=NAMES)


def test_a_compile_error_is_the_first_with_its_line(backend, tmp_path, capsys):
    source = tmp_path / "broken.cu"
    source.write_text("__global__ void broken(float* x) {\n  x[0] = first;\n  x[1] = second;\n}\n")
    with pytest.raises(BuildError, match=r"^\S*broken\.cu.2\b.*error.*first.*$"):
        load_kernels(source)
    assert "second" in capsys.readouterr().err


@pytest.mark.slow
def test_a_hip_file_as_windows_saves_it(backend, tmp_path):
    source = tmp_path / "my kernels é" / "swap.hip"
    source.parent.mkdir()
    text = "#include <hip/hip_runtime.h>\n__global__ void NAME(int* x) { *x = __shfl_xor(*x, 1); }\n"
    source.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert dir(load_kernels(source, flags=["-DNAME=swap"])) == ["swap"]


def test_what_cannot_be_built_says_why(backend, tmp_path):
    (tmp_path / "empty.cu").write_text("int x;\n")
    for path, options, message in [
        (tmp_path / "empty.cu", {}, "defines no __global__ function"),
        ("absent.cu", {}, "tests/builder/absent.cu does not exist"),
        (__file__, {}, "not a .cu or .hip file"),
    ]:
        with pytest.raises(BuildError, match=message):
            load_kernels(path, **options)


@cuda_only
@pytest.mark.slow
def test_half_precision_pointers_have_dtypes(backend, tmp_path):
    source = tmp_path / "halves.cu"
    source.write_text(
        "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
        "__global__ void f(const half* a, __nv_bfloat162* b) {}\n"
    )
    launch, x = load_kernels(source).f[1, 1], torch.ones(2)
    with pytest.raises(TypeError, match=r"`a`.* torch\.float16"):
        launch(x, x)
    with pytest.raises(TypeError, match=r"`b`.* torch\.bfloat16"):
        launch(x.half(), x)


@pytest.mark.gpu
def test_arguments_arrive(on_gpu):
    out = torch.zeros(5, dtype=torch.float64, device="cuda")
    on_gpu.echo[1, 1](out, True, -128, 2**63, 1, 0.1)
    assert out.tolist() == [1, -128, 2**63, 1, 0.1]
    sevens = torch.zeros(4, dtype=torch.int64, device="cuda")
    on_gpu.fill_sevens[0, 4](sevens)
    on_gpu.fill_sevens[(1, 1), [3]](sevens)
    assert sevens.tolist() == [7, 7, 7, 0]


@pytest.mark.gpu
@pytest.mark.parametrize("shared_bytes", [512, 60 * 1024])
def test_a_warp_is_32_threads(on_gpu, shared_bytes):
    x, sums = torch.arange(512.0, device="cuda"), torch.zeros(4, device="cuda")
    on_gpu.warp_sums[1, 128, shared_bytes](x, sums, None)
    assert torch.equal(sums, x[::4].view(4, 32).sum(1))


@pytest.mark.gpu
def test_a_launch_is_captured_and_a_refused_one_leaves_no_error(on_gpu):
    x, y = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    with pytest.raises(RuntimeError, match=r"scale: cannot launch .* block \(2048, 1, 1\)"):
        on_gpu.scale[1, 2048](x, y, 1000, 2.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        on_gpu.scale[4, 256](x, y, 1000, 2.0)
    x.normal_()
    graph.replay()
    assert torch.equal(y, x * 2)
