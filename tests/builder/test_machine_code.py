"""What the compilers make of the real extension, for GPUs that need not be present."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernelyard.builder import Target, build_extension
from kernelyard.builder.compiler import compile_command, run_compiler
from kernelyard.builder.extension import CSRC_DIR
from kernelyard.builder.toolkits import find_toolkit
from tests.wave64.code_object import llvm

pytestmark = pytest.mark.slow

AMD = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")
NVIDIA = ("sm_80", "sm_90", "sm_100")


@pytest.fixture(scope="module")
def rocm_library(tmp_path_factory):
    library = build_extension(Target("rocm", AMD), tmp_path_factory.mktemp("rocm")).path
    llvm("objdump", "--offloading", library)  # Writes the code objects beside it.
    return library


@pytest.fixture(scope="module")
def cuda_library(tmp_path_factory):
    return build_extension(Target("cuda", NVIDIA), tmp_path_factory.mktemp("cuda")).path


def cuobjdump(*arguments):
    """The toolkit's, or Triton's where the toolkit came without one."""
    places = [find_toolkit("cuda").compiler.parent]
    if triton := importlib.util.find_spec("triton"):
        places.append(Path(triton.origin).parent / "backends/nvidia/bin")
    path = os.pathsep.join([*map(str, places), os.environ["PATH"]])
    program = shutil.which("cuobjdump", path=path) or pytest.skip("needs cuobjdump")
    environment = os.environ | {"PATH": path}
    return subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True, check=True
    ).stdout


def rmsnorm_kernels(listing, heading):
    """Each kernel's instructions, by name."""
    parts = re.split(heading, listing, flags=re.MULTILINE)
    kernels = {name: code for name, code in zip(parts[1::2], parts[2::2], strict=True) if "rmsnorm" in name}
    assert any("resident" in name for name in kernels)
    return kernels


@pytest.mark.hip
def test_the_rocm_library_holds_exactly_its_targets(rocm_library):
    assert {file.name.rpartition("-")[2] for file in rocm_library.parent.glob("*-gfx*")} == set(AMD)


@pytest.mark.hip
@pytest.mark.parametrize("arch", AMD)
def test_amd_code(rocm_library, arch):
    files = list(rocm_library.parent.glob(f"*-{arch}"))
    notes = llvm("readelf", "--notes", *files)
    for field in ("private_segment_fixed_size", "sgpr_spill_count", "vgpr_spill_count"):
        assert set(re.findall(rf"\.{field}: +(\d+)", notes)) == {"0"}
    assert set(re.findall(r"\.wavefront_size: +(\d+)", notes)) == {"64" if arch.startswith("gfx9") else "32"}

    for name, code in rmsnorm_kernels(llvm("objdump", "-d", *files), r"^\w+ <(\w+)>:$").items():
        assert ("v_cvt_pk_fp8_f32" in code) == (arch in ("gfx942", "gfx950", "gfx1201")), name
        if "SingleElements" not in name:
            assert set(re.findall(r"global_load_(\w+)", code)) - {"dword", "b32"} in (
                {"dwordx4"},
                {"b128"},
            ), name

    if arch in ("gfx942", "gfx950"):
        descriptors = llvm("objdump", "--disassemble-all", "--section=.rodata", *files)
        preloaded = re.findall(r"kernarg_preload_length (\d+)", descriptors)
        assert len(preloaded) == notes.count(".symbol:")
        assert "0" not in preloaded


@pytest.mark.hip
@pytest.mark.parametrize("arch", AMD)
def test_amd_norms_reduce_with_dpp_and_wait_no_earlier_than_they_must(rocm_library, arch):
    listing = llvm("objdump", "-d", *rocm_library.parent.glob(f"*-{arch}"))
    for name, code in rmsnorm_kernels(listing, r"^\w+ <(\w+)>:$").items():
        assert "_dpp" in code and "ds_bpermute" not in code, name
        assert "\ts_load" not in code.partition("s_barrier")[2], f"{name} reads a parameter after its barrier"
        # The order is the compiler's to choose, and it departs from ours in a few forms that hold more.
        if re.search("resident.*ELb0E", name):  # With no residual.
            until_last_load = code.rpartition("global_load")[0]
            assert not re.search("vmcnt|loadcnt", until_last_load), f"{name} waits for memory twice"
        if re.search("resident.*ScalingE0", name):  # With one static scale, which is loaded last.
            until_sum = re.split("v_(?:pk_|dual_)?fma", code.rpartition("\ts_load")[2])[0]
            assert not re.search("lgkmcnt|wait_kmcnt", until_sum), (
                f"{name} waits for the scale before its sum"
            )


@pytest.mark.nvcc
def test_the_cuda_library_holds_exactly_its_targets(cuda_library):
    assert set(re.findall(r"(sm_\d+)\.cubin", cuobjdump("--list-elf", cuda_library))) == set(NVIDIA)


@pytest.mark.nvcc
@pytest.mark.parametrize("arch", NVIDIA)
def test_nvidia_code(cuda_library, arch):
    listing = cuobjdump("--dump-sass", "--dump-resource-usage", f"--gpu-architecture={arch}", cuda_library)
    assert set(re.findall(r"(?:STACK|LOCAL):(\d+)", listing)) == {"0"}
    for name, code in rmsnorm_kernels(listing, r"Function : (\w+)").items():
        assert ("F2FP.SATFINITE.E4M3" in code) == (arch != "sm_80"), name
        if "SingleElements" not in name:
            assert "LDG.E.128" in code, name
            assert not re.search(r"LDG\.E\.(U16|64)", code), name
        if arch != "sm_80":
            assert code.index("ACQBULK") < code.index("LDG"), f"{name} reads before its producer has ended"
        if arch == "sm_90" and "resident" in name:
            assert code.rindex("LDG") < code.index("FFMA"), f"{name} waits for memory twice"


@pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.nvcc), pytest.param("rocm", marks=pytest.mark.hip)]
)
def test_the_library_loads_into_torch_and_reaches_the_real_runtime(request, backend):
    script = """
import ctypes, sys, torch, kernelyard.ops
torch.ops.load_library(sys.argv[1])
operator = torch.ops.kernelyard.fused_rmsnorm_with_scale.default
x = torch.ones(8, dtype=torch.float16)
try:  # Only the binding prints a dtype in this way.
    operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), x, x.float(), None, 0.0, False)
except RuntimeError as error:
    print(error)
library = ctypes.CDLL(sys.argv[1])
library.kernelyard_error_string.restype = ctypes.c_char_p
print(library.kernelyard_error_string(100))
"""
    library = request.getfixturevalue(f"{backend}_library")
    # A HIP runtime may need a newer C++ library than the one that torch would bring in first.
    paths = [str(find_toolkit(backend).home / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}
    output = subprocess.check_output([sys.executable, "-c", script, library], env=environment, text=True)
    assert "`weight` must have the input's dtype, Half, not Float" in output
    assert re.search("no (CUDA|ROCm)-capable device|hipErrorNoDevice", output)


@pytest.mark.parametrize(
    ("backend", "arch"),
    [
        pytest.param("cuda", "sm_75", marks=pytest.mark.nvcc),
        pytest.param("rocm", "gfx1030", marks=pytest.mark.hip),
    ],
)
def test_an_architecture_that_the_source_never_names_builds(backend, arch, tmp_path):
    command = compile_command(find_toolkit(backend), Target(backend, (arch,)), CSRC_DIR / "rmsnorm.cu")
    assert "warning" not in run_compiler([*command, "-c", "-o", str(tmp_path / "rmsnorm.o")])
