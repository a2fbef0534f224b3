"""Reads kernels from AMD code objects, with LLVM's tools."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property

from elftools.elf.elffile import ELFFile

from kernelyard.builder.toolkits import find_toolkit
from tests.wave64.opcodes import decode

# A kernel descriptor's fields as (byte, first bit, bits), from LLVM's AMDHSAKernelDescriptor.h.
# llvm-objdump 21 refuses to print the descriptors that clang 21 writes for RDNA.
DESCRIPTOR_FIELDS = {
    "group_segment_fixed_size": (0, 0, 32),
    "private_segment_fixed_size": (4, 0, 32),
    "kernarg_size": (8, 0, 32),
    "granulated_vgpr_count": (48, 0, 6),
    "float_round_mode_32": (48, 12, 2),
    "float_round_mode_16_64": (48, 14, 2),
    "float_denorm_mode_32": (48, 16, 2),
    "float_denorm_mode_16_64": (48, 18, 2),
    "fp16_overflow": (48, 26, 1),
    "user_sgpr_count": (52, 1, 5),
    "system_sgpr_workgroup_id_x": (52, 7, 1),
    "system_sgpr_workgroup_id_y": (52, 8, 1),
    "system_sgpr_workgroup_id_z": (52, 9, 1),
    "system_vgpr_workitem_id": (52, 11, 2),
    "user_sgpr_private_segment_buffer": (56, 0, 1),
    "user_sgpr_dispatch_ptr": (56, 1, 1),
    "user_sgpr_queue_ptr": (56, 2, 1),
    "user_sgpr_kernarg_segment_ptr": (56, 3, 1),
    "user_sgpr_dispatch_id": (56, 4, 1),
    "user_sgpr_flat_scratch_init": (56, 5, 1),
    "user_sgpr_private_segment_size": (56, 6, 1),
    "wavefront_size32": (56, 10, 1),
    "user_sgpr_kernarg_preload_length": (58, 0, 7),
    "user_sgpr_kernarg_preload_offset": (58, 7, 9),
}


@dataclass(frozen=True)
class Argument:
    kind: str
    offset: int
    size: int


@dataclass
class Kernel:
    name: str
    arch: str
    entry: int
    lines: dict[int, str]
    """Instructions, by address."""
    descriptor: dict[str, int]
    arguments: list[Argument]
    max_threads: int

    @cached_property
    def program(self):
        """For each address: the instruction, the function that executes it, and the next address."""
        following = [*self.lines, max(self.lines) + 4][1:]  # A kernel ends with a 4-byte instruction.
        return {
            address: (*decode(text), after)
            for (address, text), after in zip(self.lines.items(), following, strict=True)
        }


def llvm(tool, *arguments):
    program = find_toolkit("rocm").compiler.with_name(f"llvm-{tool}")
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def read_library(library, arch):
    """The kernels that a host library carries for one architecture, by name."""
    llvm("objdump", "--offloading", library)  # Writes each source's code objects beside the library.
    files = library.parent.glob(f"{library.name}.*-{arch}")
    return {kernel.name: kernel for file in files for kernel in read_code_object(file, arch)}


def read_code_object(file, arch):
    listing = re.findall(r"^\t(.+?) *// (\w+):", llvm("objdump", "--disassemble", file), re.M)
    lines = {int(address, 16): text for text, address in listing}
    entries = [entry for entry in llvm("readelf", "--notes", file).split("\n  - ") if ".symbol:" in entry]
    with ELFFile.load_from_path(file) as elf:
        symbols = {symbol.name: symbol for symbol in elf.get_section_by_name(".dynsym").iter_symbols()}
        return [_kernel(metadata, lines, elf, symbols, arch) for metadata in entries]


def _kernel(metadata, lines, elf, symbols, arch):
    name = re.search(r"\.symbol: +(\w+)\.kd", metadata)[1]
    entry, size = symbols[name]["st_value"], symbols[name]["st_size"]
    arguments = re.findall(r"\.offset: +(\d+).*?\.size: +(\d+).*?\.value_kind: +(\w+)", metadata, re.S)
    return Kernel(
        name,
        arch,
        entry,
        {address: lines[address] for address in range(entry, entry + size, 4) if address in lines},
        _descriptor(elf, symbols[f"{name}.kd"]),
        [Argument(kind, int(offset), int(size)) for offset, size, kind in arguments],
        int(re.search(r"\.max_flat_workgroup_size: +(\d+)", metadata)[1]),
    )


def _descriptor(elf, symbol):
    section = elf.get_section(symbol["st_shndx"])
    start = symbol["st_value"] - section["sh_addr"]
    bits = int.from_bytes(section.data()[start : start + symbol["st_size"]], "little")
    return {
        name: bits >> 8 * byte + first & (1 << width) - 1
        for name, (byte, first, width) in DESCRIPTOR_FIELDS.items()
    }
