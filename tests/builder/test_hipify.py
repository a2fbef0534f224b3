"""CUDA files on ROCm: how wide a warp is taken to be, and our stand-ins' arithmetic."""

import os
import subprocess
import sys

import pytest
import torch

from kernelyard.builder import BuildError, Target
from kernelyard.builder.bare import build_bare
from kernelyard.builder.compiler import build_library
from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.hipify import stated_width, translate
from kernelyard.builder.toolkits import find_toolkit


@pytest.mark.parametrize(
    ("code", "width"),
    [
        ("int lane = threadIdx.x % warpSize;", 32),
        ("#define WARP_SIZE 32U", 32),
        ("#ifdef USE_ROCM\n#define WARP_SIZE 64\n#else\n#define WARP_SIZE 32\n#endif", 64),
        ("constexpr int kWaveSize = kAmd ? 64 : 32;", 64),
        ("int lane = threadIdx.x % C10_WARP_SIZE;", 64),
        ("#include <ATen/cuda/DeviceUtils.cuh>\nint last = WARP_SHFL(x, warpSize - 1);", 64),
        ("#define WARP_SIZE 32  // 64 on AMD\nconstexpr int WARP_SIZE_M = 64;", 32),
        ("template <int kWarpSize = 32, int kTile = 64> void f();", 32),
        ("if (properties.warpSize == 64) {}  // warpSize", None),
    ],
)
def test_the_width_that_code_states(code, width):
    assert stated_width(code) == width


def test_translation_leaves_the_users_own_names_and_lines():
    text = "cudaCheck(cudaFree(p));\r\nHIP_CHECK(properties->warpSize);\ncublasMath_t mode;"
    expected = "cudaCheck(hipFree(p));\r\nHIP_CHECK(properties->warpSize);\nhipblasMath_t mode;"
    assert translate(text, {"hipblasMath_t"}) == expected


@pytest.mark.slow
@pytest.mark.hip
@pytest.mark.parametrize(
    ("prelude", "call", "reason"),
    [
        ("", "__shfl(*x, 0)", "32 threads or 64"),
        ("", "__popcll(__ballot(*x))", "32 threads or 64"),
        ("#define WARP_SIZE 64", "__shfl_sync(0xffffffff, *x, 0)", "mask of 32 bits"),
    ],
)
def test_a_call_whose_width_is_in_doubt_fails_with_the_reason(tmp_path, prelude, call, reason):
    source = tmp_path / "k.cu"
    source.write_text(f"{prelude}\n__global__ void k(int* x) {{ *x = {call}; }}")
    with pytest.raises(BuildError, match=rf"{reason}.*-DKERNELYARD_WARP_SIZE=32.*k\.cu:2"):
        build_bare(source, Target("rocm", ("gfx942",)), [], [], {})


CONVERSIONS = """
#include "cuda_runtime.h"
#include "cuda_fp8.h"
extern "C" __attribute__((visibility("default"))) void convert() {
  for (float x; fread(&x, sizeof(x), 1, stdin);) {
    const __nv_fp8_e4m3 narrow(x);
    const __nv_fp8_e5m2 wide(x);
    const float out[] = {float(narrow), float(wide), float(narrow.__x), float(wide.__x),
                         __float2bfloat16_rd(x), __float2bfloat16_ru(x)};
    fwrite(out, sizeof(out), 1, stdout);
  }
}
"""


@pytest.mark.slow
@pytest.mark.hip
def test_software_conversions_round_as_they_should(tmp_path):
    (source := tmp_path / "convert.cu").write_text(CONVERSIONS)
    flags, library = [f"-I{CSRC_DIR}/loader/cuda_on_rocm", "--cuda-host-only"], tmp_path / "convert.so"
    toolkit = find_toolkit("rocm")
    build_library(toolkit, Target("rocm", ("gfx942",)), [source], library, flags, ["-Wl,--as-needed"])
    # Every bfloat16, which has each tie of fp8, and the floats on either side of it.
    coarse = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    x = torch.cat([coarse - 1, coarse, coarse + 1]).view(torch.float32)
    x = x[~x.isnan()]
    # In a new process, which can take the toolkit's own libgcc: the system's may have no bfloat16.
    environment = os.environ | {"LD_LIBRARY_PATH": str(toolkit.home / "lib")}
    command = [sys.executable, "-Sc", f"import ctypes; ctypes.CDLL('{library}').convert()"]
    written = subprocess.check_output(command, input=x.numpy().tobytes(), env=environment)
    out = torch.frombuffer(bytearray(written), dtype=torch.float32).view(-1, 6)

    for column, dtype in enumerate([torch.float8_e4m3fn, torch.float8_e5m2]):
        expected = x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)
        assert torch.equal(out[:, column], expected.float())
        assert torch.equal(out[:, column + 2], expected.view(torch.uint8).float())
    down, up = out[:, 4].bfloat16(), out[:, 5].bfloat16()
    assert ((down <= x) & (x <= up)).all()
    assert torch.equal(up, torch.where(down == x, down, down.nextafter(torch.full_like(down, torch.inf))))
