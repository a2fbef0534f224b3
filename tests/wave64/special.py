"""Instructions that need more than a row of the ALU table, as opcode: (function, its modifiers)."""

import operator
import re
from functools import partial

import numpy as np

from tests.wave64 import Fault
from tests.wave64.alu import fma
from tests.wave64.fp8 import to_fp8_code
from tests.wave64.waves import EXEC, LANE, to_bits


def packed_f32(function, waves, instruction):
    target, *sources = instruction.operands
    pairs = [waves.read(source, "u64") for source in sources]

    def half(select, default, negate):
        selects = instruction.modifiers.get(select, [default] * len(pairs))
        signs = instruction.modifiers.get(negate, [0] * len(pairs))
        values = [
            (pair >> 32 * high ^ sign << 31).astype(np.uint32).view(np.float32)
            for pair, high, sign in zip(pairs, selects, signs, strict=True)
        ]
        return to_bits(function(*values), "f32").astype(np.uint64)

    waves.write(target, "u64", half("op_sel", 0, "neg_lo") | half("op_sel_hi", 1, "neg_hi") << 32)


def packed_move(waves, instruction):
    target, *sources = instruction.operands
    selects = instruction.modifiers.get("op_sel", (0, 0))
    low, high = (waves.read(source, "u64") >> 32 * at for source, at in zip(sources, selects, strict=True))
    waves.write(target, "u64", low & 0xFFFFFFFF | high << 32)


def mixed_fma(waves, instruction):
    """op_sel_hi marks the sources that are float16, and op_sel says which half they are in."""
    target, *sources = instruction.operands
    narrow, high = (instruction.modifiers.get(name, (0, 0, 0)) for name in ("op_sel_hi", "op_sel"))

    def read(index):
        if narrow[index]:
            return waves.read(sources[index], "f16", select=lambda bits: bits >> 16 * high[index])
        return waves.read(sources[index], "f32")

    waves.write(target, "f32", fma(read(0), read(1), read(2)))


def pack_fp8(waves, instruction):
    target, *sources = instruction.operands
    low, high = (
        to_fp8_code(waves.read(each, "f32"), waves.target.fp8, waves.fp16_overflow) for each in sources
    )
    shift, kept = {(0, 0, 0): (0, 0xFFFF0000), (0, 0, 1): (16, 0xFFFF)}[
        instruction.modifiers.get("op_sel", (0, 0, 0))
    ]
    waves.write(target, "u32", waves.read(target, "u32") & kept | (low | high << 8) << shift)


def truth_table(mask, waves, instruction):
    target, *sources = instruction.operands
    a, b, c = (waves.read(source, "u32") for source in sources)
    result = np.uint32(0)
    for row in range(8):
        if instruction.modifiers.get("bitop3", 0) >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    waves.write(target, "u32", result & mask | waves.read(target, "u32") & ~np.uint32(mask))


def read_lane(waves, instruction):
    """With no lane named, the first that is enabled."""
    target, source, *named = instruction.operands
    first = waves.read(EXEC, "mask").argmax(1, keepdims=True)
    lane = waves.read(named[0], "u32") % waves.size if named else first
    waves.write(target, "u32", np.take_along_axis(waves.read(source, "u32"), lane, 1))


def permute_lanes(waves, instruction):
    target, address, data = instruction.operands
    lane = (waves.read(address, "u32") + instruction.modifiers.get("offset", 0)) // 4 % waves.size
    _take_from_lanes(waves, target, data, lane)


def swizzle(waves, instruction):
    swap = re.fullmatch(r"swizzle\(SWAP,(\d+)\)", str(instruction.modifiers.get("offset")))
    if not swap:
        raise Fault("unknown swizzle: only SWAP is modelled")
    _take_from_lanes(waves, *instruction.operands, waves.read(LANE, "i64") ^ int(swap[1]))


def _take_from_lanes(waves, target, data, lane):
    """A lane that is disabled gives zero."""
    offered = np.where(waves.enabled, waves.read(data, "u32"), 0)
    waves.write(target, "u32", np.take_along_axis(offered, lane, 1))


def permute_across_rows(waves, instruction):
    """Four bits for each of a row's 16 lanes choose a lane of the other row. If it is disabled, no write."""
    target, data, low, high = instruction.operands
    row, column = np.divmod(waves.read(LANE, "i64"), 16)
    choices = np.where(column < 8, waves.read(low, "u32"), waves.read(high, "u32"))
    lane = (row ^ 1) * 16 + (choices >> column % 8 * 4 & 15)
    lanes = waves.enabled & np.take_along_axis(waves.enabled, lane, 1)
    waves.write(target, "u32", np.take_along_axis(waves.read(data, "u32"), lane, 1), lanes)


def split_barrier(is_signal, waves, instruction):
    """RDNA4's two halves of s_barrier. The scheduler holds the waves at the second."""
    if instruction.operands[0] & 0xFFFF != 0xFFFF:
        raise Fault("unknown barrier: only the workgroup's, -1, is modelled")
    if (waves.signalled[waves.running] == is_signal).any():
        raise Fault("a barrier's signal and wait must come in turn")
    waves.signalled[waves.running] = is_signal


def set_mode(waves, instruction):
    if instruction.modifiers["hwreg"] != "HW_REG_MODE,23,1":
        raise Fault("unknown hardware register: only MODE.FP16_OVFL is modelled")
    waves.fp16_overflow[waves.running] = instruction.operands[0] & 1


PACKED = {"op_sel", "op_sel_hi", "neg_lo", "neg_hi"}
SPECIAL = {
    "v_pk_add_f32": (partial(packed_f32, operator.add), PACKED),
    "v_pk_mul_f32": (partial(packed_f32, operator.mul), PACKED),
    "v_pk_fma_f32": (partial(packed_f32, fma), PACKED),
    "v_pk_mov_b32": (packed_move, {"op_sel"}),
    "v_fma_mix_f32": (mixed_fma, {"op_sel", "op_sel_hi"}),
    "v_cvt_pk_fp8_f32": (pack_fp8, {"op_sel"}),
    "v_bitop3_b16": (partial(truth_table, 0xFFFF), {"bitop3"}),
    "v_bitop3_b32": (partial(truth_table, 0xFFFFFFFF), {"bitop3"}),
    "v_readlane_b32": (read_lane, set()),
    "v_readfirstlane_b32": (read_lane, set()),
    "ds_bpermute_b32": (permute_lanes, {"offset"}),
    "ds_swizzle_b32": (swizzle, {"offset"}),
    "v_permlanex16_b32": (permute_across_rows, set()),
    "s_barrier_signal": (partial(split_barrier, True), set()),
    "s_barrier_wait": (partial(split_barrier, False), set()),
    "s_setreg_imm32_b32": (set_mode, {"hwreg"}),
}
