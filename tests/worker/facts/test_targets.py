"""The targets' arithmetic, and what is read from machine code, against the vendors' own tools."""

import ctypes
import random
import re
import subprocess

import pytest

from kernelyard.builder.toolkits import find_toolkit
from kernelyard.worker.facts.machine_code import read_code
from kernelyard.worker.facts.targets import MODELS, Usage, find_models

NVIDIA = [model for model in MODELS.values() if model.backend == "cuda"]
AMD = [model for model in MODELS.values() if model.backend == "rocm"]

CALCULATOR = """
#include <cuda_occupancy.h>
extern "C" int blocks(int major, int minor, int sm_threads, int sm_shared,
                      int threads, int registers, int shared) {
  cudaOccDeviceProp gpu;
  gpu.computeMajor = major, gpu.computeMinor = minor, gpu.warpSize = 32, gpu.numSms = 1;
  gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = sm_threads;
  gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
  gpu.sharedMemPerBlock = 49152, gpu.sharedMemPerMultiprocessor = sm_shared;
  gpu.reservedSharedMemPerBlock = 1024, gpu.sharedMemPerBlockOptin = sm_shared - 1024;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = sm_shared - 1024;
  cudaOccDeviceState state;
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return -1;
  return result.activeBlocksPerMultiprocessor;
}
"""
CUDA_KERNELS = """
extern "C" __global__ void __launch_bounds__(128) fixed(float* x) {
  __shared__ float tile[100];
  tile[threadIdx.x] = x[0], __syncthreads(), x[1] = tile[5];
}
extern "C" __global__ void indexed(float* x, int i) {
  float values[300];
  for (int k = 0; k < i; ++k) values[k] = x[k];
  x[1] = values[i / 2];
}
"""
HIP_KERNEL = """
extern "C" __attribute__((global, amdgpu_flat_work_group_size({threads}, {threads})))
void k{number}(float* x) {{
  __attribute__((shared)) volatile char tile[{shared}];
  asm volatile("" ::: "v{registers}", "s{scalars}");
  tile[int(x[0])] = 1;
}}
"""


def test_targets_are_taken_as_people_write_them():
    names = ["9.0", "SM_90a", "sm90", "GFX942:xnack-", " gfx950, 12.0+PTX"]
    assert [model.arch for model in find_models(names)] == ["sm_90", "gfx942", "gfx950", "sm_120"]


@pytest.mark.parametrize(
    ("arch", "limit"), [("gfx942", 65_536), ("gfx950", 163_840), ("gfx1100", 65_536), ("sm_90", 232_448)]
)
def test_the_last_byte_of_shared_memory_fits(arch, limit):
    assert MODELS[arch].shortage(Usage(32, 0, 0), 256, limit) is None
    assert f"{limit:,}" in MODELS[arch].shortage(Usage(32, 0, 0), 256, limit + 1)


@pytest.mark.parametrize(
    ("registers", "threads", "shared", "expected"),
    [
        (32, 256, 0, (1, None)),
        (40, 256, 0, (0.75, "registers")),
        (40, 256, 100_000, (0.25, "shared memory")),
        (32, 32, 0, (0.5, "block size")),
    ],
)
def test_occupancy_names_its_limit(registers, threads, shared, expected):
    assert MODELS["sm_90"].occupancy(Usage(registers, 0, 0), threads, shared) == expected


@pytest.mark.slow
@pytest.mark.nvcc
def test_occupancy_is_that_of_nvidias_calculator(tmp_path):
    library, source = tmp_path / "calculator.so", tmp_path / "calculator.cpp"
    source.write_text(CALCULATOR)
    command = [find_toolkit("cuda").compiler, "-shared", "-Xcompiler=-fPIC", "--no-device-link", source]
    subprocess.run([*command, "--cudart=none", "-o", library], check=True)
    blocks, draw = ctypes.CDLL(str(library)).blocks, random.Random(0)
    for model in NVIDIA * 1000:
        usage, threads = Usage(draw.randint(1, 255), 0, 0), draw.randint(1, 2 ** draw.randint(5, 10))
        shared = draw.randrange(2 ** draw.randint(0, 18))
        gpu = (*model.capability, model.max_warps * 32, model.shared_bytes)
        expected = blocks(*gpu, threads, usage.registers, shared)
        assert bool(model.shortage(usage, threads, shared)) == (expected == 0)
        assert model.occupancy(usage, threads, shared)[0] == expected * -(-threads // 32) / model.max_warps


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_a_cubin_says_what_ptxas_said(tmp_path, arch):
    (source := tmp_path / "k.cu").write_text(CUDA_KERNELS)
    command = [find_toolkit("cuda").compiler, f"-arch={arch}", "-cubin", "-Xptxas=-v", source]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    said = {
        name: (int(registers), int(stack))
        for name, stack, registers in re.findall(r"for (\w+)\s+(\d+) bytes stack.*\n.*Used (\d+) reg", log)
    }
    assert read_code((tmp_path / "k.cubin").read_bytes(), MODELS[arch]) == {
        "fixed": Usage(*said["fixed"], static_shared_bytes=400, max_threads=128),
        "indexed": Usage(*said["indexed"], static_shared_bytes=0),
    }
    assert said["indexed"][1] >= 1200


@pytest.mark.slow
@pytest.mark.hip
@pytest.mark.parametrize("model", AMD, ids=lambda model: model.arch)
def test_occupancy_is_llvms(tmp_path, model):
    draw = random.Random(0)
    # LLVM counts warps for each SIMD, and does not round shared memory up, so these sizes need neither.
    shapes = [
        {"threads": draw.choice([256, 512]), "shared": 2560 * draw.choice([1, 1, 1, 3, 5, 9, 25])}
        | {"registers": draw.randint(8, 255), "scalars": draw.choice([20, 95, 101])}
        for _ in range(40)
    ]
    text = "".join(HIP_KERNEL.format(number=number, **shape) for number, shape in enumerate(shapes))
    command = [find_toolkit("rocm").compiler, "-x", "hip", "-", f"--offload-arch={model.arch}", "-nogpulib"]
    command += [
        "-nogpuinc",
        "--cuda-device-only",
        "--no-gpu-bundle-output",
        "-O2",
        "-o",
        tmp_path / "k.hsaco",
    ]
    command += ["-Rpass-analysis=kernel-resource-usage"]
    log = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stderr
    usages = read_code((tmp_path / "k.hsaco").read_bytes(), model)
    said = re.findall(r"Name: k(\d+).*? VGPRs: (\d+).*?waves/SIMD\]: (\d+)", log, re.S)
    assert len(said) == len(shapes)
    for number, registers, waves in said:
        usage, shape = usages[f"k{number}"], shapes[int(number)]
        assert (usage.registers, usage.static_shared_bytes) == (int(registers), shape["shared"])
        warps = shape["threads"] // model.warp_size
        whole_blocks = 4 * int(waves) // warps  # LLVM's figure may count a part of one.
        share, _ = model.occupancy(usage, shape["threads"], shape["shared"])
        assert share == whole_blocks * warps / model.max_warps, shape


def test_only_nvidia_limits_the_depth_of_a_block():
    assert "128 threads along z" in MODELS["sm_90"].grid_problem([1, 1, 1], [1, 1, 128])
    assert not MODELS["sm_90"].grid_problem([1, 1, 1], [1, 1, 64])
    assert not MODELS["gfx942"].grid_problem([1, 1, 1], [1, 1, 128])
