"""Executes a row of the ALU table: plainly, in a pair, on parts of registers (SDWA), across lanes (DPP)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.wave64 import Fault
from tests.wave64.assembly import parse_operand
from tests.wave64.waves import LANE, to_bits

PARTS = {"DWORD": (0, 0xFFFFFFFF), "WORD_0": (0, 0xFFFF), "WORD_1": (16, 0xFFFF)}
PARTS |= {f"BYTE_{index}": (8 * index, 0xFF) for index in range(4)}

LANES = np.arange(64)
ROW, COLUMN = np.divmod(LANES, 16)
# The lane that each lane reads, or -1 for none.
DPP_SOURCES = {
    "quad_perm": lambda order: LANES // 4 * 4 + np.tile(order, 16),
    "row_shl": lambda count: np.where(count + COLUMN < 16, LANES + count, -1),
    "row_shr": lambda count: np.where(count <= COLUMN, LANES - count, -1),
    "row_ror": lambda count: ROW * 16 + (COLUMN - count) % 16,
    "row_mirror": lambda _: LANES ^ 15,
    "row_half_mirror": lambda _: LANES ^ 7,
    "row_xmask": lambda mask: LANES ^ mask,
    "row_bcast": lambda lane: {15: ROW * 16 - 1, 31: np.where(ROW >= 2, 31, -1)}[lane],
}


class Operation(NamedTuple):
    function: Callable
    results: list
    """Each as (operand, type), and the sources likewise."""
    sources: list

    def compute(self, waves):
        values = self.function(*(waves.read(*source) for source in self.sources))
        return values if len(self.results) > 1 else [values]

    def write(self, waves, values):
        for result, value in zip(self.results, values, strict=True):
            waves.write(*result, value)


def bind(signature, function, instruction):
    """Gives each word of the signature its operand."""
    unused = list(instruction.operands)

    def parse(word):
        kind, _, where = word.partition(":")
        if kind == "lane":
            return LANE, "i64"
        if where:
            return instruction.operands[int(where)] if where.isdigit() else parse_operand(where), kind
        if not unused:
            raise Fault(f"unknown form, with too few operands: `{instruction.text}`")
        return unused.pop(0), kind

    results, sources = ([parse(word) for word in side.split()] for side in signature.split("="))
    if unused:
        raise Fault(f"unknown form, with too many operands: `{instruction.text}`")
    return Operation(function, results, sources)


def plain(operation, waves, _):
    operation.write(waves, operation.compute(waves))


def dual(operations, waves, _):
    """Both read their sources before either writes."""
    computed = [operation.compute(waves) for operation in operations]
    for operation, values in zip(operations, computed, strict=True):
        operation.write(waves, values)


def sdwa(operation, waves, instruction):
    function, [(target, kind)], sources = operation

    def read(index, source):
        shift, mask = PARTS[instruction.modifiers.get(f"src{index}_sel", "DWORD")]
        return waves.read(*source, select=lambda bits: bits >> shift & mask)

    value = function(*(read(index, source) for index, source in enumerate(sources)))
    shift, mask = PARTS[instruction.modifiers["dst_sel"]]
    rest = {"UNUSED_PAD": 0, "UNUSED_PRESERVE": waves.read(target, "u32") & ~np.uint32(mask << shift)}
    part = (to_bits(value, kind).astype(np.uint32) & mask) << shift
    waves.write(target, "u32", part | rest[instruction.modifiers["dst_unused"]])


def dpp(operation, waves, instruction):
    function, [result], (first, *others) = operation
    modifiers = instruction.modifiers
    [pattern] = modifiers.keys() & DPP_SOURCES
    source = DPP_SOURCES[pattern](modifiers[pattern])[: waves.size]
    valid = (source >= 0) & waves.enabled[:, source]
    moved = waves.read(*first, select=lambda bits: np.where(valid, bits[:, source], 0))
    chosen = (modifiers["row_mask"] >> ROW & modifiers["bank_mask"] >> COLUMN // 4 & 1).astype(bool)
    # A lane with no source reads zero under bound_ctrl, and otherwise sits the instruction out.
    lanes = waves.enabled & chosen[: waves.size] & (valid | ("bound_ctrl" in modifiers))
    waves.write(*result, function(moved, *(waves.read(*other) for other in others)), lanes)


ENCODINGS = {
    None: (plain, set()),
    "e32": (plain, set()),
    "e64": (plain, set()),
    "sdwa": (sdwa, {"dst_sel", "dst_unused", "src0_sel", "src1_sel"}),
    "dpp": (dpp, {*DPP_SOURCES, "row_mask", "bank_mask", "bound_ctrl"}),
}
