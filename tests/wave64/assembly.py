"""Parses one line of disassembly."""

import re
from dataclasses import dataclass

import numpy as np

from tests.wave64 import Fault

# The hardware's numbers, but for scc, which is a flag there.
NAMED = {"vcc": 106, "vcc_lo": 106, "vcc_hi": 107, "exec": 126, "exec_lo": 126, "exec_hi": 127, "scc": 128}
NAMED |= {"ttmp9": 117, "null": 124}

# These steer only time and caches, which are not modelled, so their operands are not read.
HINTS = {"s_nop", "s_clause", "s_delay_alu", "buffer_gl0_inv", "global_inv"}
HINTS |= {"s_waitcnt", "s_waitcnt_vscnt", "s_waitcnt_depctr", "s_wait_alu"}
HINTS |= {f"s_wait_{counter}" for counter in ("kmcnt", "loadcnt", "storecnt", "dscnt")}
HINTS |= {"s_wait_loadcnt_dscnt", "s_wait_storecnt_dscnt"}


@dataclass(frozen=True)
class Register:
    file: str
    index: int
    negate: bool = False
    absolute: bool = False
    high: bool = False
    """A 16-bit operand is in the upper half."""


@dataclass(frozen=True)
class Instruction:
    text: str
    opcode: str
    """Without the encoding's suffix."""
    encoding: str | None
    operands: tuple
    """Each a Register, an int, a float32, or None for `off`."""
    modifiers: dict


def parse_instruction(text):
    mnemonic, _, rest = text.partition(" ")
    opcode, encoding = re.fullmatch(r"(.+?)(?:_(e32|e64|sdwa|dpp))?", mnemonic).groups()
    if opcode in HINTS:
        rest = ""
    elif hardware_register := re.fullmatch(r"hwreg\((.*)\), (\w+)", rest):
        rest = f"{hardware_register[2]} hwreg:{hardware_register[1].replace(' ', '')}"
    # A comma and a space part the operands; a space alone starts the modifiers.
    operands, *modifiers = re.split(r"(?<!,) ", rest)
    return Instruction(
        text,
        opcode,
        encoding,
        tuple(parse_operand(word) for word in operands.split(", ") if word),
        dict(map(_parse_modifier, modifiers)),
    )


def parse_operand(word):
    if word == "off":
        return None
    if word in NAMED:
        return Register("s", NAMED[word])
    if register := re.fullmatch(r"(-?)(\|?)([sv])(?:(\d+)(\.[lh])?|\[(\d+):\d+\])\2", word):
        negate, absolute, file, single, half, first = register.groups()
        return Register(file, int(single or first), bool(negate), bool(absolute), half == ".h")
    if re.fullmatch(r"-?\d+|0x[0-9a-f]+", word):
        return int(word, 0)
    if re.fullmatch(r"-?\d\.\d+", word):
        return np.float32(word)
    raise Fault(f"unknown operand {word}")


def _parse_modifier(word):
    name, _, value = word.partition(":")
    if value.startswith("["):
        return name, tuple(map(int, value.strip("[]").split(",")))
    return name, int(value, 0) if re.match(r"-?\d", value) else value
