"""Loads and stores, as opcode: (function, its modifiers)."""

from dataclasses import replace
from functools import partial

import numpy as np

from tests.wave64 import Fault
from tests.wave64.assembly import Register


def scalar_load(size, waves, instruction):
    target, base, offset = instruction.operands
    running = waves.running
    addresses = (waves.read(base, "i64") + waves.read(offset, "i32"))[running]
    if (addresses % min(size, 4)).any():
        raise Fault("a scalar load is not aligned, and the hardware would drop the address's low bits")
    _to_registers(waves, target, running, waves.memory.load(addresses, size))


def global_load(size, waves, instruction):
    target, *address = instruction.operands
    lanes = waves.enabled
    addresses = _global_addresses(waves, instruction, *address)[lanes]
    _to_registers(waves, target, lanes, waves.memory.load(addresses, size))


def global_load_half(high, waves, instruction):
    """Into one half of a register. The other keeps its value."""
    target, *address = instruction.operands
    halves = np.zeros(waves.enabled.shape, np.uint16)
    addresses = _global_addresses(waves, instruction, *address)[waves.enabled]
    halves[waves.enabled] = waves.memory.load(addresses, 2).view(np.uint16)[:, 0]
    waves.write(replace(target, high=high), "u16", halves)


def global_store(size, first_byte, waves, instruction):
    address, source, base = instruction.operands
    lanes = waves.enabled
    addresses = _global_addresses(waves, instruction, address, base)[lanes]
    waves.memory.store(addresses, _from_registers(waves, source, lanes, size, first_byte))


def buffer_load(size, waves, instruction):
    addresses, lanes = _buffer_addresses(waves, instruction, size)
    target = instruction.operands[0]
    waves.words(target, -(-size // 4))[:, waves.enabled] = 0
    _to_registers(waves, target, lanes, waves.memory.load(addresses, size))


def buffer_store(size, first_byte, waves, instruction):
    addresses, lanes = _buffer_addresses(waves, instruction, size)
    waves.memory.store(addresses, _from_registers(waves, instruction.operands[0], lanes, size, first_byte))


def lds_read(size, offsets, waves, instruction):
    target, address = instruction.operands
    lanes = waves.enabled
    places = _lds_addresses(waves, instruction, address, offsets)
    data = [waves.lds.load(lanes.nonzero()[0], place[lanes], size) for place in places]
    _to_registers(waves, target, lanes, np.hstack(data))


def lds_write(size, offsets, waves, instruction):
    address, *sources = instruction.operands
    lanes = waves.enabled
    for place, source in zip(_lds_addresses(waves, instruction, address, offsets), sources, strict=True):
        waves.lds.store(lanes.nonzero()[0], place[lanes], _from_registers(waves, source, lanes, size))


def _global_addresses(waves, instruction, address, base):
    start = waves.read(base, "i64") + waves.read(address, "u32") if base else waves.read(address, "i64")
    return start + instruction.modifiers.get("offset", 0)


def _buffer_addresses(waves, instruction, size):
    """The addresses that are in range, and their lanes. The others load zero and store nothing."""
    _, offset, resource, scalar_offset = instruction.operands
    base, limit = waves.read(resource, "i64"), waves.read(Register("s", resource.index + 2), "u32")
    is_raw = "offen" in instruction.modifiers and not (base[waves.running] >> 48).any()
    if not is_raw or waves.target.generation != 9:
        raise Fault("unknown kind of buffer: only CDNA's raw ones with an offset for each lane are modelled")
    offsets = waves.read(offset, "u32").astype(np.int64) + instruction.modifiers.get("offset", 0)
    lanes = waves.enabled & (offsets + size <= limit)
    return (base + waves.read(scalar_offset, "u32") + offsets)[lanes], lanes


def _lds_addresses(waves, instruction, address, offsets):
    if (waves.signalled & waves.running).any():
        raise Fault("LDS is used between a barrier's signal and its wait, which is not modelled")
    start = waves.read(address, "u32")
    return [start + instruction.modifiers.get(name, 0) * unit for name, unit in offsets.items()]


def _to_registers(waves, target, lanes, data):
    words = data.view(f"u{min(data.shape[1], 4)}")
    waves.words(target, words.shape[1])[:, lanes] = words.T


def _from_registers(waves, source, lanes, size, first_byte=0):
    words = waves.words(source, -(-size // 4))[:, lanes]
    return words.T.copy().view(np.uint8)[:, first_byte : first_byte + size]


# Each size has CDNA's name and RDNA's.
DWORDS = {"dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16, "b32": 4, "b64": 8, "b96": 12, "b128": 16}
SCALAR_LOADS = DWORDS | {"dwordx8": 32, "dwordx16": 64, "b256": 32, "b512": 64, "u16": 2}
LOADS = DWORDS | {"ubyte": 1, "ushort": 2, "u8": 1, "u16": 2}
STORES = {name: (size, 0) for name, size in (DWORDS | {"byte": 1, "short": 2, "b8": 1, "b16": 2}).items()}
STORES |= {"byte_d16_hi": (1, 2), "short_d16_hi": (2, 2), "d16_hi_b8": (1, 2), "d16_hi_b16": (2, 2)}
GLOBAL = {"offset", "nt", "sc0", "sc1"}  # All but the first only steer caches.

ACCESS = {
    "global_load_d16_b16": (partial(global_load_half, False), GLOBAL),
    "global_load_d16_hi_b16": (partial(global_load_half, True), GLOBAL),
}
for name, size in SCALAR_LOADS.items():
    ACCESS[f"s_load_{name}"] = (partial(scalar_load, size), set())
for name, size in LOADS.items():
    ACCESS[f"global_load_{name}"] = (partial(global_load, size), GLOBAL)
    ACCESS[f"buffer_load_{name}"] = (partial(buffer_load, size), GLOBAL | {"offen"})
for name, part in STORES.items():
    ACCESS[f"global_store_{name}"] = (partial(global_store, *part), GLOBAL)
    ACCESS[f"buffer_store_{name}"] = (partial(buffer_store, *part), GLOBAL | {"offen"})
for function, cdna, rdna in ((lds_read, "ds_read", "ds_load"), (lds_write, "ds_write", "ds_store")):
    for size in (4, 8, 12, 16):
        row = (partial(function, size, {"offset": 1}), {"offset"})
        ACCESS[f"{cdna}_b{size * 8}"] = ACCESS[f"{rdna}_b{size * 8}"] = row
    for size in (4, 8):
        pair = {"offset0": size, "offset1": size}
        row = (partial(function, size, pair), set(pair))
        ACCESS[f"{cdna}2_b{size * 8}"] = ACCESS[f"{rdna}_2addr_b{size * 8}"] = row
