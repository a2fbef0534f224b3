"""Breaks a copy of the source, to show that the interpreter would notice.

One build holds all the bugs, since building is slow. Each test's input sets off one of them.
"""

import re
import shutil

import pytest
import torch

from kernelyard.builder.extension import CSRC_DIR
from tests.wave64 import Fault
from tests.wave64.library import build
from tests.wave64.rmsnorm import check, random_inputs

pytestmark = [pytest.mark.hip, pytest.mark.slow]

# Each wave size, with and without the fp8 instruction.
ARCHS = ("gfx90a", "gfx942", "gfx1100", "gfx1201")
BUGS = {
    # Each takes the wave to be of the other size.
    r"__builtin_amdgcn_ds_swizzle\(.*\)": "__shfl(bits, __lane_id() % 32 ^ 16, 64)",
    r"__builtin_amdgcn_permlanex16\(.*\)": "__shfl_xor(bits, 32, 64)",
    r"(kRotateRow|kRowXor) \+ 8": r"\1 + 4",
    r"kLargestFp8 = \d+": "kLargestFp8 = __builtin_inff()",  # No clamp before the instruction,
    r"clamped = .*;": "clamped = magnitude;",  # or in software.
    r"row < rows": "row <= rows",
    r"__syncthreads\(\);": "",
}
FEWER_KERNELS = {
    r"choose = dtype .*;": "choose = [](int64_t m, int n, auto...) { return plain_form<BFloat16>(m, n); };",
    r"  if \(hidden <= (384|5120|8192|16384)\b.*\n": "",
}


@pytest.fixture(scope="module")
def broken_gpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("planted")
    csrc = shutil.copytree(CSRC_DIR, directory / "csrc", ignore=shutil.ignore_patterns("peak*", "advantage*"))
    for pattern, replacement in (BUGS | FEWER_KERNELS).items():
        files = [file for file in csrc.glob("*.*") if re.search(pattern, file.read_text())]
        assert files, f"the source no longer has {pattern}"
        for file in files:
            file.write_text(re.sub(pattern, replacement, file.read_text()))
    return build(csrc, ARCHS, directory)


@pytest.fixture(params=ARCHS)
def broken(request, broken_gpus):
    return broken_gpus[request.param]


def even_inputs(hidden):
    """Whole blocks in which every thread has the same sum, so that it does not matter whose a lane takes."""
    x, weight = random_inputs(1, hidden)
    return x[:, :8].repeat(16, hidden // 8), weight


@pytest.mark.parametrize("hidden", [128, 512])
def test_inputs_that_avoid_the_bugs_pass(broken, hidden):
    check(broken, *even_inputs(hidden))


def test_a_shuffle_written_for_the_other_wave_size(broken):
    x, weight = even_inputs(512)
    x[::2, 256:] *= 3  # The second 16 threads of every other row.
    with pytest.raises(AssertionError, match="fp8 results are wrong"):
        check(broken, x, weight)


def test_the_wrong_dpp_pattern(broken):
    with pytest.raises(AssertionError, match="fp8 results are wrong"):
        check(broken, *random_inputs(16, 128))


def test_a_missing_clamp(broken):
    largest = torch.finfo(broken.fp8).max
    with pytest.raises(AssertionError, match="fp8 results are wrong") as failure:
        check(broken, *even_inputs(128), scales=(0.001, 1.0))
    assert abs(float(str(failure.value).rpartition(" for ")[2])) > largest


def test_one_row_too_many(broken):
    x, weight = even_inputs(128)
    with pytest.raises(Fault, match="outside every tensor"):
        check(broken, x[:-1], weight)


def test_a_missing_barrier(broken):
    with pytest.raises(Fault, match="no barrier"):
        check(broken, *even_inputs(4096))
