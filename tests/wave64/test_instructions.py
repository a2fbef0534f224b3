"""Where the targets differ, and moves between lanes, against what AMD's manuals say of them."""

import pytest
import torch

from tests.wave64 import Fault
from tests.wave64.programs import STORE, execute

THREADS = range(64)
ALL = "row_mask:0xf bank_mask:0xf bound_ctrl:1"


def v2_after(*program, arch="gfx1201"):
    """For each of 64 threads. v0 starts as the thread's number."""
    return execute(*program, STORE, arch=arch).view(torch.int32).tolist()


@pytest.mark.parametrize(
    ("arch", "line", "xor"),
    [
        ("gfx90a", f"v_mov_b32_dpp v2, v0 quad_perm:[1,0,3,2] {ALL}", 1),
        ("gfx90a", f"v_mov_b32_dpp v2, v0 row_half_mirror {ALL}", 7),
        ("gfx90a", f"v_mov_b32_dpp v2, v0 row_ror:8 {ALL}", 8),
        ("gfx90a", "ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,16)", 16),
        ("gfx1100", f"v_mov_b32_dpp v2, v0 row_xmask:4 {ALL}", 4),
        ("gfx1100", "v_permlanex16_b32 v2, v0, 0x76543210, 0xfedcba98", 16),
        ("gfx1100", "v_permlanex16_b32 v2, v0, 0x89abcdef, 0x01234567", 31),
    ],
)
def test_lanes_trade(arch, line, xor):
    assert v2_after(line, arch=arch) == [thread ^ xor for thread in THREADS]


@pytest.mark.parametrize(("arch", "xor"), [("gfx90a", 32), ("gfx1100", 0)])
def test_a_permute_stays_in_its_wave(arch, xor):
    program = ["v_xor_b32_e32 v3, 0x80, v1", "ds_bpermute_b32 v2, v3, v0"]
    assert v2_after(*program, arch=arch) == [thread ^ xor for thread in THREADS]


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("v_permlanex16_b32 v2, v0, 0x76543210, 0xfedcba98", 7),
        ("v_mov_b32_dpp v2, v0 row_xmask:1 row_mask:0xf bank_mask:0xf", 7),
        (f"v_mov_b32_dpp v2, v0 row_xmask:1 {ALL}", 0),
        ("ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,16)", 0),
    ],
)
def test_reading_a_disabled_lane_gives_zero_or_skips_the_write(line, result):
    program = ["v_mov_b32_e32 v2, 7", "s_mov_b32 exec_lo, 1", line, "s_mov_b32 exec_lo, -1"]
    assert v2_after(*program)[0] == result


def test_a_mask_of_32_lanes_takes_one_register():
    program = ["s_mov_b32 s9, 5", "v_cmp_gt_u32_e64 s8, 35, v0", "v_add_nc_u32_e64 v2, s8, s9"]
    assert v2_after(*program) == [-1 + 5] * 32 + [0b111 + 5] * 32


def test_a_branch_on_32_lanes_ignores_the_upper_register():
    program = ["s_mov_b32 vcc_lo, 0", "s_mov_b32 vcc_hi, 1", "v_mov_b32_e32 v2, 1", "s_cbranch_vccz 1"]
    assert v2_after(*program, "v_mov_b32_e32 v2, 2") == [1] * 64


def test_cmpx_writes_only_exec():
    program = ["s_mov_b32 vcc_lo, 9", "v_mov_b32_e32 v2, 0", "v_cmpx_gt_u32_e32 3, v0"]
    assert v2_after(*program, "v_mov_b32_e32 v2, vcc_lo", "s_mov_b32 exec_lo, -1") == [9] * 3 + [0] * 61


def test_null_takes_a_result_and_stays_zero():
    assert v2_after("v_add_co_u32 v3, null, -1, -1", "v_mov_b32_e32 v2, null") == [0] * 64


def test_a_pair_reads_before_it_writes():
    program = ["v_mov_b32_e32 v2, 1", "v_mov_b32_e32 v3, 2", "v_dual_mov_b32 v2, v3 :: v_dual_mov_b32 v3, v2"]
    assert v2_after(*program, "v_lshl_or_b32 v2, v2, 4, v3") == [0x21] * 64


@pytest.mark.parametrize(
    ("arch", "line", "result"),
    [
        ("gfx90a", "v_lshlrev_b16_e32 v2, 4, v2", 0x00006780),
        ("gfx1201", "v_lshlrev_b16 v2, 4, v2", 0x12346780),
        ("gfx1100", "v_mov_b16_e32 v2.l, v2.h", 0x12341234),
        ("gfx1100", "v_mov_b16_e32 v2.h, v2.l", 0x56785678),
        ("gfx1100", "global_load_d16_b16 v2, v1, s[4:5] offset:2", 0x12343F80),
        ("gfx1100", "global_load_d16_hi_b16 v2, v1, s[4:5] offset:2", 0x3F805678),
    ],
)
def test_only_rdna_keeps_the_other_half_of_a_register(arch, line, result):
    assert v2_after("v_mov_b32_e32 v2, 0x12345678", line, arch=arch) == [result] * 64


def test_a_split_barrier_orders_lds_only_when_it_is_whole():
    write, read = "ds_store_b32 v1, v0", ["v_xor_b32_e32 v3, 0x80, v1", "ds_load_b32 v2, v3"]
    signal, wait = "s_barrier_signal -1", "s_barrier_wait 0xffff"
    assert v2_after(write, signal, wait, *read) == [thread ^ 32 for thread in THREADS]
    for program in ([write, wait, *read], [write, signal, *read], [signal, write, wait, *read]):
        with pytest.raises(Fault, match="signal"):
            v2_after(*program)


def test_waves_of_64_on_rdna_are_refused():
    with pytest.raises(Fault, match="wavefront_size32"):
        execute(STORE, arch="gfx1100", wavefront_size32=0)
