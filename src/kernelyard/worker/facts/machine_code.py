"""Reads what each kernel needs from a cubin, from an AMD code object, or from a library that holds one."""

import io
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import msgpack
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from kernelyard.worker.facts.targets import MAX_THREADS, GpuModel, Usage

# The attributes that `cuobjdump -elf` calls EIATTR_MAX_THREADS, EIATTR_MIN_STACK_SIZE and EIATTR_REGCOUNT.
_LAUNCH_BOUND, _STACK_BYTES, _REGISTERS = 0x05, 0x12, 0x2F
_SIZED_FORMAT = 4
_UNKNOWN_STACK = 0xFFFFFFFF


def read_code(code: bytes, model: GpuModel) -> dict[str, Usage]:
    """By the kernels' symbols."""
    elf = ELFFile(io.BytesIO(code))
    return _read_cubin(elf, model) if model.backend == "cuda" else _read_code_object(elf)


def read_library(library: Path, model: GpuModel) -> dict[str, Usage]:
    """It is one source's, for one architecture, with its device code uncompressed."""
    bundle = _section(ELFFile(io.BytesIO(library.read_bytes())), ".nv_fatbin", ".hip_fatbin")
    _, magic, rest = bundle.partition(b"\x7fELF")
    return read_code(magic + rest, model) if magic else {}


def _read_code_object(elf: ELFFile) -> dict[str, Usage]:
    notes = cast(NoteSection, elf.get_section_by_name(".note")).iter_notes()
    [metadata] = (note["n_descdata"] for note in notes if note["n_name"] == "AMDGPU")
    return {
        kernel[".name"]: Usage(
            registers=kernel[".vgpr_count"],
            local_bytes=kernel[".private_segment_fixed_size"],
            static_shared_bytes=kernel[".group_segment_fixed_size"],
            max_threads=min(MAX_THREADS, kernel[".max_flat_workgroup_size"]),
            scalar_registers=kernel[".sgpr_count"],
        )
        for kernel in msgpack.unpackb(metadata)["amdhsa.kernels"]
    }


def _read_cubin(elf: ELFFile, model: GpuModel) -> dict[str, Usage]:
    symbols = cast(SymbolTableSection, elf.get_section_by_name(".symtab"))
    values: dict[int, dict[str, int]] = {_REGISTERS: {}, _STACK_BYTES: {}}
    for attribute, payload in _attributes(_section(elf, ".nv.info")):
        if attribute in values:
            symbol, value = struct.unpack("<II", payload)
            values[attribute][symbols.get_symbol(symbol).name] = value
    # From sm_90 on, a kernel's section begins with the driver's own bytes, which the driver does not report.
    reserved = model.reserved_shared_bytes if model.capability >= (9, 0) else 0
    usages = {}
    for name, stack in values[_STACK_BYTES].items():  # Only kernels have one.
        shared = elf.get_section_by_name(f".nv.shared.{name}")
        bound = dict(_attributes(_section(elf, f".nv.info.{name}"))).get(_LAUNCH_BOUND)
        usages[name] = Usage(
            registers=values[_REGISTERS][name],
            local_bytes=None if stack == _UNKNOWN_STACK else stack,
            static_shared_bytes=max(0, shared["sh_size"] - reserved) if shared else 0,
            max_threads=min(MAX_THREADS, math.prod(struct.unpack("<3I", bound))) if bound else MAX_THREADS,
        )
    return usages


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Each has a format, a number, and 16 bits that are either its value or the size of what follows."""
    stream = io.BytesIO(section)
    while header := stream.read(4):
        format, attribute, size = struct.unpack("<BBH", header)
        if format == _SIZED_FORMAT:
            yield attribute, stream.read(size)


def _section(elf: ELFFile, *names: str) -> bytes:
    return b"".join(section.data() for section in map(elf.get_section_by_name, names) if section)
