"""The registers of all of a launch's waves.

A vector value has the shape (waves, lanes) and a scalar one (waves, 1), so numpy broadcasts between them.
Instructions compute for every wave, and only the `running` ones keep the result.
"""

import numpy as np

from tests.wave64.assembly import Register, parse_operand
from tests.wave64.memory import POISON

EXEC, VCC, SCC, NULL = map(parse_operand, ("exec", "vcc", "scc", "null"))
LANE = Register("lane", 0)  # Reads as each lane's number.
TYPES = {
    "u16": np.uint16,
    "f16": np.float16,
    "u32": np.uint32,
    "i32": np.int32,
    "f32": np.float32,
    "u64": np.uint64,
    "i64": np.int64,
}
"""There is also "mask": a scalar register, or a pair in a wave of 64, seen as a bool for each lane."""
BITS = {2: np.uint16, 4: np.uint32, 8: np.uint64}


class Waves:
    def __init__(self, count, vgprs, target, memory, lds):
        self.target, self.memory, self.lds = target, memory, lds
        self.size, self.mask_type = target.wave_size, f"u{target.wave_size}"
        self.files = {
            "s": np.full((SCC.index + 1, count, 1), POISON, np.uint32),
            "v": np.full((vgprs, count, self.size), POISON, np.uint32),
        }
        self.files["s"][NULL.index : NULL.index + 2] = 0
        self.fp16_overflow = np.zeros((count, 1), bool)
        self.signalled = np.zeros((count, 1), bool)  # Between the halves of a split barrier.
        self.select(np.ones((count, 1), bool))

    def select(self, running):
        """Sets the waves that execute instructions, and from them the lanes that execute vector ones."""
        self.running = running
        self.enabled = self.read(EXEC, "mask") & running

    def read(self, operand, kind, select=None):
        """`select` rearranges a 32-bit operand's bits before they take their type and sign."""
        if operand is LANE:
            return np.arange(self.size)[None]
        if kind == "mask":
            octets = self.read(operand, self.mask_type).view(np.uint8)
            return np.unpackbits(octets, axis=1, bitorder="little").view(bool)
        dtype = np.dtype(TYPES[kind])
        bits = self._bits(operand, dtype)
        bits = (select(bits) if select else bits).astype(BITS[dtype.itemsize])
        if isinstance(operand, Register) and (operand.absolute or operand.negate):
            sign = bits.dtype.type(1 << dtype.itemsize * 8 - 1)
            bits = bits & ~sign if operand.absolute else bits
            bits = bits ^ sign if operand.negate else bits
        return bits.view(dtype)

    def write(self, register, kind, value, lanes=None):
        if register.file == "s" and register.index == NULL.index:
            return
        if kind == "mask":
            kind, value = self.mask_type, self.pack(value & self.enabled)
        bits = to_bits(value, kind)
        if bits.itemsize == 2 and self.target.generation > 9:  # RDNA keeps the other half; CDNA clears it.
            shift, old = 16 * register.high, self.files[register.file][register.index]
            bits = bits.astype(np.uint32) << shift | old & 0xFFFF0000 >> shift
        words = [bits, bits >> 32] if bits.itemsize == 8 else [bits]
        where = self.running if register.file == "s" else self.enabled if lanes is None else lanes
        for index, word in enumerate(words, register.index):
            np.copyto(self.files[register.file][index], word, casting="unsafe", where=where)
        if register.file == "s" and register.index >> 1 == EXEC.index >> 1:
            self.select(self.running)

    def pack(self, lanes):
        return np.packbits(lanes, axis=1, bitorder="little").view(TYPES[self.mask_type])

    def words(self, register, count):
        """A view of consecutive registers."""
        return self.files[register.file][register.index : register.index + count]

    def _bits(self, operand, dtype):
        if isinstance(operand, int):
            return np.array([[operand]]).astype(BITS[max(dtype.itemsize, 4)])
        if isinstance(operand, np.float32):
            return to_bits(np.full((1, 1), operand), "f16" if dtype.itemsize == 2 else "f32")
        if dtype.itemsize < 8:
            word = self.files[operand.file][operand.index]
            return word >> 16 if operand.high else word
        pair = self.words(operand, 2).astype(np.uint64)
        return pair[0] | pair[1] << 32


def to_bits(value, kind):
    typed = np.asarray(value).astype(TYPES[kind], copy=False)
    return typed.view(BITS[typed.itemsize])
