"""Finds the function that executes an instruction."""

from functools import cache, partial

from tests.wave64 import Fault
from tests.wave64.access import ACCESS
from tests.wave64.alu import ALU
from tests.wave64.assembly import HINTS, parse_instruction
from tests.wave64.encodings import ENCODINGS, bind, dual
from tests.wave64.special import SPECIAL
from tests.wave64.waves import EXEC, SCC, VCC


def any_lane(waves, mask):
    return waves.read(mask, "mask").any(1, keepdims=True)


# These return the waves that take the branch.
BRANCHES = {
    "s_branch": lambda waves, _: waves.running,
    "s_cbranch_scc0": lambda waves, _: waves.read(SCC, "u32") == 0,
    "s_cbranch_scc1": lambda waves, _: waves.read(SCC, "u32") != 0,
    "s_cbranch_vccz": lambda waves, _: ~any_lane(waves, VCC),
    "s_cbranch_vccnz": lambda waves, _: any_lane(waves, VCC),
    "s_cbranch_execz": lambda waves, _: ~any_lane(waves, EXEC),
    "s_cbranch_execnz": lambda waves, _: any_lane(waves, EXEC),
}
BARRIERS = {"s_barrier", "s_barrier_wait"}
CONTROL = {*BRANCHES, *BARRIERS, "s_endpgm"}  # The scheduler acts on these.
INERT = dict.fromkeys((*HINTS, "s_barrier", "s_endpgm"), lambda waves, _: None)

OPCODES = ACCESS | SPECIAL | {name: (function, set()) for name, function in (BRANCHES | INERT).items()}

# What RDNA can issue in pairs, after `v_dual_`.
PAIRED = {"mov_b32", "cndmask_b32", "and_b32", "lshlrev_b32", "add_nc_u32"}
PAIRED |= {f"{name}_f32" for name in ("add", "sub", "mul", "fmac", "fmamk", "fmaak", "min", "max")}


@cache
def decode(text):
    """The instruction, and a function of (waves, instruction)."""
    if " :: " in text:
        halves = [_half_of_pair(half) for half in text.split(" :: ")]
        return parse_instruction(text.partition(" :: ")[0]), partial(dual, halves)
    instruction = parse_instruction(text)
    if instruction.opcode in ALU:
        encoding, modifiers = ENCODINGS[instruction.encoding]
        execute = partial(encoding, bind(*ALU[instruction.opcode], instruction))
    elif instruction.opcode in OPCODES and instruction.encoding is None:
        execute, modifiers = OPCODES[instruction.opcode]
    else:
        raise Fault(f"unknown opcode in `{text}`")
    _check_modifiers(instruction, modifiers)
    return instruction, execute


def _half_of_pair(text):
    name = text.split()[0].removeprefix("v_dual_")
    if name not in PAIRED:
        raise Fault(f"unknown opcode in `{text}`")
    unprinted = ", vcc_lo" if name == "cndmask_b32" else ""
    instruction = parse_instruction(text.replace("v_dual_", "v_") + unprinted)
    _check_modifiers(instruction, set())
    return bind(*ALU[instruction.opcode], instruction)


def _check_modifiers(instruction, known):
    if unknown := instruction.modifiers.keys() - known:
        raise Fault(f"unknown modifier {min(unknown)} in `{instruction.text}`")
