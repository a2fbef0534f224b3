"""Disassembles kernels with the vendor's tools: Triton's, and those in libraries that a job has built."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import cast

import psutil
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

import kernelyard
from kernelyard.builder.toolkits import find_toolkit, package_dirs
from kernelyard.errors import BuildError
from kernelyard.settings import Settings
from kernelyard.worker.facts.names import kernel_name
from kernelyard.worker.protocol import Listing

# An instruction, and then its encoding. On NVIDIA a second line has the bits that schedule it.
SASS = re.compile(r"^\s+/\*\w+\*/\s+(.*?)\s*;\s*/\* (\w+) \*/\s+/\* (\w+) \*/", re.MULTILINE)
AMDGCN = re.compile(r"^\s+(\S.*?)\s*// \w+: (\w+)((?: \w{8})*)", re.MULTILINE)
# One new instruction moves every later branch's target, which would fill a diff.
TARGET = re.compile(r"(\b(?:BRA|BSSY|CALL|RET|s_branch|s_cbranch_\w+)\b.*[ ,])(?:0x\w+|\d+)$")
PADDING = ("NOP", "s_nop 0", "s_code_end")
MAX_LIBRARY_BYTES = 256 << 20
MAX_INSTRUCTIONS = 50_000


def built_libraries() -> list[Path]:
    """Those loaded from the source, the build cache or our own package. Vendors' libraries lie elsewhere."""
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR", ".")
    roots = [Path.cwd().parent, Settings().cache_dir, Path(kernelyard.__file__).parent, Path(extensions)]
    mapped = sorted(Path(each.path) for each in psutil.Process().memory_maps() if ".so" in each.path)
    return [
        path
        for path in mapped
        if any(path.is_relative_to(os.path.realpath(root)) for root in roots)
        and path.is_file()
        and path.stat().st_size <= MAX_LIBRARY_BYTES
    ]


def listings(
    names: Iterable[str], binaries: dict[str, list[bytes]], libraries: list[Path], arch: str
) -> dict[str, Listing]:
    """Of those that can be found. `binaries` has the code that Triton launched under each name."""
    found = {}
    for name in names:
        if name in binaries:
            parts = [_disassemble(code, name, arch) for code in binaries[name]]
        else:
            places = [place for library in libraries for place in _kernels(library, arch).get(name, ())]
            parts = list(dict.fromkeys(_disassemble(*place, arch) for place in places))
            parts = parts if len(parts) == 1 else []  # Nothing tells which of two namesakes was launched.
        instructions = [line for text, _ in parts for line in text]
        if 0 < len(instructions) <= MAX_INSTRUCTIONS:
            digest = hashlib.sha256(repr([encoding for _, encoding in parts]).encode()).hexdigest()
            found[name] = Listing(instructions=instructions, digest=digest)
    return found


@cache
def _kernels(library: Path, arch: str) -> dict[str, list[tuple[bytes, str]]]:
    """By name, the code and the symbol of each function that it has for this architecture."""
    with library.open("rb") as file:
        if not any(map(ELFFile(file).has_section, (".nv_fatbin", ".hip_fatbin"))):
            return {}
    kernels: dict[str, list[tuple[bytes, str]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library").symlink_to(library)  # llvm-objdump writes beside the file that it is given.
        _run(arch, ["-xelf", "all"], ["--offloading"], "library", folder)
        for path in sorted(Path(folder).iterdir()):
            if re.search(rf"[-.]{arch}[af]?\b", path.name):
                code = path.read_bytes()
                for symbol in _functions(path):
                    kernels.setdefault(kernel_name(symbol), []).append((code, symbol))
    return kernels


def _functions(code: Path) -> Iterator[str]:
    with code.open("rb") as file:
        table = cast(SymbolTableSection, ELFFile(file).get_section_by_name(".symtab"))
        yield from (symbol.name for symbol in table.iter_symbols() if symbol["st_info"]["type"] == "STT_FUNC")


@cache
def _disassemble(code: bytes, symbol: str, arch: str) -> tuple[tuple[str, ...], str]:
    """Its instructions, and their encoding."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code").write_bytes(code)
        text = _run(arch, ["-sass", "-fun", symbol], [f"--disassemble-symbols={symbol}"], "code", folder)
    lines = (AMDGCN if _is_amd(arch) else SASS).findall(text)
    while lines and lines[-1][0] in PADDING:
        lines.pop()
    encoding = " ".join(first + second for _, first, second in lines)
    return tuple(TARGET.sub(r"\1…", instruction) for instruction, *_ in lines), encoding


def _run(arch: str, for_nvidia: list[str], for_amd: list[str], file: str, folder: str) -> str:
    tool = _tool("llvm-objdump" if _is_amd(arch) else "cuobjdump")
    command = [str(tool), *(for_amd if _is_amd(arch) else for_nvidia), file]
    env = os.environ | {"NVDISASM_PATH": str(tool.parent)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout


def _tool(name: str) -> Path:
    """The toolkit's, which knows all that its compiler makes, or else the one that comes with Triton."""
    folders = [package / "backends/nvidia/bin" for package in package_dirs("triton")]
    with suppress(BuildError):
        toolkit = find_toolkit("cuda" if name == "cuobjdump" else "rocm")
        folders = [toolkit.compiler.parent, toolkit.home / "llvm/bin", *folders]
    if found := shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]])):
        return Path(found)
    raise FileNotFoundError(f"{name} is not installed")


def _is_amd(arch: str) -> bool:
    return arch.startswith("gfx")
