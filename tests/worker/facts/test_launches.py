"""What a call launches, read from a graph and from a trace."""

import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from kernelyard.builder.toolkits import find_toolkit
from kernelyard.worker import driver
from kernelyard.worker.facts.graph_nodes import launches_in
from kernelyard.worker.facts.names import kernel_name
from kernelyard.worker.facts.traces import launches_in_trace


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z5scaleIfEvPT_", "scale<float>"),
        ("_ZN12_GLOBAL__N_14normEPKfPFviE", "(anonymous namespace)::norm"),
        (
            "void a::b<f(int)::{lambda(float)#1}>(int, f(int)::{lambda(float)#1})",
            "a::b<f(int)::{lambda(float)#1}>",
        ),
        ("scale(float*) [clone .kd]", "scale"),
        ("f", "f"),
        ("_Zero_fill", "_Zero_fill"),
    ],
)
def test_a_name_is_demangled_and_has_no_parameters(symbol, name):
    assert kernel_name(symbol) == name


@pytest.mark.parametrize("static", ["", "L"])
def test_symbols_too_long_to_demangle_get_their_templates_name_and_stay_distinct(static):
    first, second = (f"_ZN7cutlass{static}6KernelI{'Li128E' * 200}Li{stages}EEEvv" for stages in (3, 4))
    assert kernel_name(first).startswith("cutlass::Kernel<")
    assert kernel_name(first) == kernel_name(f"{first}.kd") != kernel_name(second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "arch", "warp_size", "limits"),
    [
        pytest.param("cuda", "sm_90", 32, ["registers", None], marks=pytest.mark.nvcc),
        pytest.param("rocm", "gfx942", 64, [None, "shared memory"], marks=pytest.mark.hip),
    ],
)
def test_a_graph_is_read_by_the_layouts_in_the_vendors_header(
    backend, arch, warp_size, limits, tmp_path, monkeypatch
):
    flags = [f"-I{find_toolkit(backend).home}/include", *["-D__HIP_PLATFORM_AMD__"] * (backend == "rocm")]
    source = Path(__file__).with_name("fake_driver.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", *flags, source, "-o", tmp_path / "driver.so"], check=True)
    library = ctypes.CDLL(tmp_path / "driver.so")
    library.the_graph.restype = ctypes.c_void_p
    gpu = SimpleNamespace(warp_size=warp_size, max_threads_per_multi_processor=2048)
    monkeypatch.setattr(driver.ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(torch.version, "hip", "7.2" if backend == "rocm" else None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: gpu)
    driver.driver.cache_clear()
    try:
        scale, copy, again, softmax = launches_in(library.the_graph(), arch)
    finally:
        driver.driver.cache_clear()

    assert (scale.name, scale.grid, scale.block) == ("scale<float>", [7, 8, 9], [128, 2, 1])
    assert (scale.registers, scale.local_bytes, scale.shared_bytes, scale.occupancy) == (40, 544, 0, 0.75)
    assert again == scale
    assert (copy.name, copy.registers) == ("memcpy", None)
    assert (softmax.name, softmax.shared_bytes, softmax.occupancy) == ("softmax", 31_024, 0.25)
    # A reason is given only where our arithmetic agrees with the driver.
    assert [scale.occupancy_limit, softmax.occupancy_limit] == limits
    assert ctypes.c_int.in_dll(library, "last_error").value == 0


def test_a_trace_gives_what_it_has_and_null_for_the_rest():
    shape = {"grid": [4, 1, 1], "block": [256, 1, 1]}
    events = [
        {"ph": "M", "name": "process_name"},
        {"cat": "kernel", "ts": 3, "name": "amd(float*)", "args": shape | {"shared memory": 0}},
        {"cat": "cuda_runtime", "ts": 0, "name": "cudaLaunchKernel"},
        {"cat": "gpu_memset", "ts": 2, "name": "Memset (Device)"},
        {
            "cat": "kernel",
            "ts": 1,
            "name": "void f<2>(int)",
            "args": shape | {"registers per thread": 128, "shared memory": 512},
        },
    ]
    nvidia, fill, amd = launches_in_trace({"traceEvents": events}, "sm_90")
    assert (nvidia.name, nvidia.registers, nvidia.shared_bytes) == ("f<2>", 128, 512)
    assert (nvidia.local_bytes, nvidia.occupancy, nvidia.occupancy_limit) == (None, 0.25, "registers")
    assert fill.name == "memset"
    assert (amd.grid, amd.registers, amd.shared_bytes, amd.occupancy) == ([4, 1, 1], None, None, None)
