"""Kernel files with all that surrounds a kernel in a real repository."""

import ctypes
import struct
import subprocess

import pytest
import torch

from kernelyard.builder import BuildError
from kernelyard.kernels import load_kernels

pytestmark = pytest.mark.slow

BACKENDS = [pytest.param("cuda", marks=pytest.mark.nvcc), pytest.param("rocm", marks=pytest.mark.hip)]
TWICE = "__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }\n"
WITH_MAIN = f"""#include <cuda.h>
{TWICE}
extern "C" int in_a_library();
__global__ void in_another_file();
int main() {{
  in_another_file<<<1, 1>>>();
  return cuInit(0) + in_a_library();
}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name="k.cu", **options):
        (tmp_path / name).write_text(text)
        return load_kernels(tmp_path / name, **options)

    return load


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    monkeypatch.setenv("KERNELYARD_BACKEND", request.param)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx942")
    return request.param


cuda_only = pytest.mark.parametrize("backend", BACKENDS[:1], indirect=True)


@pytest.mark.parametrize("backend", BACKENDS[1:], indirect=True)
def test_common_headers_and_calls_compile_for_amd(backend):
    assert dir(load_kernels("sources/libraries.cu")) == ["convert", "sums"]


def test_host_code_needs_none_of_its_libraries(backend, load):
    kernels = load(WITH_MAIN, "k.cuh")
    undefined = subprocess.check_output(["nm", "--dynamic", "--undefined-only", kernels._library], text=True)
    assert "LaunchKernel" in undefined or backend == "cuda"  # nvcc links its runtime in.
    assert not [name for name in ("cuInit", "hipInit", "in_a", "in_another") if name in undefined]


@cuda_only
def test_relocatable_code_is_refused_by_its_flag(backend, load):
    with pytest.raises(BuildError, match="Leave out -rdc"):
        load(TWICE, flags=["-rdc=true"])


@cuda_only
def test_what_runs_on_loading_must_link(backend, load, tmp_path):
    text = f'{TWICE}extern "C" int in_a_library();\nint handle = in_a_library();'
    with pytest.raises(BuildError, match=r"k\.cu.*undefined reference to .in_a_library.*flags="):
        load(text)
    (tmp_path / "mine.c").write_text("int in_a_library() { return 1; }")
    subprocess.run(["gcc", "-shared", "-o", "libmine.so", "mine.c"], cwd=tmp_path, check=True)
    assert load(text, flags=["-lineinfo", f"-L{tmp_path}", "-lmine"]).twice


def test_a_missing_header_is_named(backend, load):
    with pytest.raises(BuildError, match=r"k\.cu:1\b.*cutlass/cutlass\.h"):
        load(f"#include <cutlass/cutlass.h>\n{TWICE}")


@cuda_only
def test_hoppers_own_instructions_build_for_plain_sm_90(backend, load):
    assert dir(load('__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }')) == ["k"]


@cuda_only
def test_the_standard_library_that_nvcc_includes_unasked_is_there(backend, load):
    assert dir(load("__global__ void k(float* x) { *x = std::max(*x, std::numeric_limits<float>::min()); }"))


@cuda_only
def test_an_extensions_source_loads_and_registers_no_operator(backend, load):
    text = """
        #include <c10/cuda/CUDAMacros.h>
        #include <torch/library.h>
        template <typename T>
        __global__ void larger(T* x) { x[0] = x[0] < x[1] ? x[1] : x[0]; }
        static const c10::Device kDevice("cuda:0");
        TORCH_LIBRARY(loaded_file, m) { m.def("larger(Tensor x) -> ()"); }
    """
    kernels = load(text, names={"larger": "larger<at::Half>"})
    with pytest.raises(TypeError, match=r"`x`.* torch\.float16"):
        kernels.larger[1, 1](torch.ones(2))
    assert not hasattr(torch.ops.loaded_file, "larger")


class Shape(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("columns", ctypes.c_int), ("scale", ctypes.c_float))


STRUCT = """
struct Shape { int rows, columns; float scale; };
__global__ void k(char first, Shape shape, int last, float* out) {
  *out = first + shape.rows * shape.columns * shape.scale + last;
}
"""


@cuda_only
def test_a_struct_must_have_its_size(backend, load):
    with pytest.raises(ValueError, match=r"`shape`.* 12, not 8"):
        load(STRUCT).k[1, 1](1, struct.pack("2i", 2, 3), 100, None)


@pytest.mark.gpu
def test_a_struct_arrives_between_its_neighbours(load):
    out = torch.zeros(1, device="cuda")
    load(STRUCT).k[1, 1](1, Shape(2, 3, 0.5), 100, out)
    assert out.item() == 104


@pytest.mark.gpu
def test_a_file_with_a_main_runs(load):
    x, y = torch.randn(256, device="cuda"), torch.zeros(256, device="cuda")
    load(WITH_MAIN).twice[1, 256](x, y)
    assert torch.equal(y, 2 * x)


@pytest.mark.gpu
def test_a_file_whose_main_calls_cublas_runs(load):
    main = "int main() { cublasHandle_t handle; return cublasCreate(&handle); }"
    x, y = torch.randn(256, device="cuda"), torch.zeros(256, device="cuda")
    load(f"#include <cublas_v2.h>\n{TWICE}{main}").twice[1, 256](x, y)
    assert torch.equal(y, 2 * x)
