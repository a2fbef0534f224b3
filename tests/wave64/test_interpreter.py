"""The interpreter's own guards, on programs of a few lines."""

import re

import numpy as np
import pytest
import torch

from tests.wave64 import Fault, dispatch
from tests.wave64.fp8 import MAGNITUDES, to_fp8_code
from tests.wave64.programs import STORE, execute
from tests.wave64.rmsnorm import codes


def test_a_copy_of_the_second_row():
    assert execute("global_load_dword v2, v1, s[4:5] offset:512", STORE).tolist() == [1] * 64


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v_sin_f32_e32 v2, v1", "unknown opcode"),
        ("v_add_f32_e64 v2, v1, v1 clamp", "unknown modifier clamp"),
        ("v_mov_b32_dpp v2, v1 wave_rol:1 row_mask:0xf bank_mask:0xf", "unknown modifier wave_rol"),
        ("v_mov_b32_e32 v2, a0", "unknown operand a0"),
        ("s_mov_b32 s8, ttmp7", "unknown operand ttmp7"),
        ("v_cmpx_eq_u32_e32 vcc, 0, v1", "too many operands"),
        ("v_add_co_u32 v2, v1, v1", "too few operands"),
        ("v_mov_b32_dpp v2, v1 row_xmask:1 row_mask:0xf bank_mask:0xf fi:1", "unknown modifier fi"),
        ("v_permlanex16_b32 v2, v1, s0, s1 op_sel:[1,0]", "unknown modifier op_sel"),
        ("v_dual_mov_b32 v2, v1 :: v_dual_dot2acc_f32_f16 v3, v1, v1", "unknown opcode"),
    ],
)
def test_unknown_code_fails_even_if_it_is_not_reached(line, message):
    with pytest.raises(Fault, match=message):
        execute(STORE, "s_endpgm", line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("global_load_dword v2, v1, s[4:5] offset:-1", "outside every tensor"),
        ("global_load_dword v2, v1, s[4:5] offset:1", "outside every tensor"),
        ("global_load_dword v2, v1, s[4:5] offset:513", "outside every tensor"),
        ("global_load_dword v2, v[4:5], off", "outside every tensor"),
        ("global_store_dword v1, v2, s[6:7] offset:4", "outside every tensor"),
        ("s_load_dword s8, s[0:1], 0x10", "outside every tensor"),
        ("s_load_dword s8, s[4:5], 0x2", "not aligned"),
        ("global_store_dword v1, v2, s[4:5]", "a store to an input"),
        ("ds_read_b32 v2, v1 offset:4", "outside LDS"),
        ("ds_write_b32 v1, v2 offset:4", "outside LDS"),
        ("s_mov_b32 exec_hi, 0", "128 bytes of an output were never written"),
    ],
)
def test_bad_accesses(line, message):
    with pytest.raises(Fault, match=re.escape(message)):
        execute(line, STORE)


def test_waves_share_lds_only_across_a_barrier():
    only_the_second_wave = ["v_cmp_lt_u32_e32 vcc, 63, v0", "s_and_saveexec_b64 s[8:9], vcc"]
    write = [*only_the_second_wave, "v_mov_b32_e32 v2, 2.0", "ds_write_b32 v1, v2", "s_mov_b64 exec, s[8:9]"]
    read = ["ds_read_b32 v2, v1", STORE]
    assert execute(*write, "s_barrier", *read, threads=128).tolist() == [2] * 64
    for program in (write + read, read + write):
        with pytest.raises(Fault, match="no barrier"):
            execute(*program, threads=128)


def test_a_block_larger_than_the_kernel_allows():
    with pytest.raises(Fault, match="1 to 128 threads"):
        execute(STORE, threads=192)


def test_an_endless_loop(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_BRANCHES", 100)
    with pytest.raises(Fault, match="still running"):
        execute("s_branch 65535")


@pytest.mark.parametrize("line", ["v_mul_f32_e32 v2, 0, v5", "v_mov_b32_e32 v2, s20", "ds_read_b32 v2, v1"])
def test_what_was_never_written_is_poison(line):
    assert execute(line, STORE).isnan().all()


@pytest.mark.parametrize("fp8", MAGNITUDES, ids=str)
def test_the_fp8_instruction_rounds_as_pytorch_does(fp8):
    table = MAGNITUDES[fp8].astype(np.float32)
    ties = (table[:-1] + table[1:]) / 2
    sizes = np.concatenate([table, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    values = np.concatenate([sizes, -sizes])
    assert to_fp8_code(values, fp8).tolist() == codes(torch.tensor(values).to(fp8)).tolist()


@pytest.mark.parametrize(
    ("fp8", "nan", "largest"), [(torch.float8_e4m3fnuz, 0x80, 0x7F), (torch.float8_e4m3fn, 0x7F, 0x7E)]
)
def test_the_fp8_instruction_saturates_only_on_request(fp8, nan, largest):
    values = np.float32([500, np.inf, np.nan])
    assert to_fp8_code(values, fp8).tolist() == [nan] * 3
    assert to_fp8_code(values, fp8, saturate=True).tolist() == [largest, largest, nan]
