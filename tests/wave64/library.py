"""Builds the kernels with the real builder, and calls the C interface of launchers.h on an imagined GPU."""

import ctypes
import re
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path

from kernelyard.builder import Target
from kernelyard.builder.compiler import build_library
from kernelyard.builder.toolkits import find_toolkit
from tests.wave64.code_object import llvm, read_library
from tests.wave64.dispatch import Launch
from tests.wave64.memory import Buffer
from tests.wave64.targets import TARGETS

FP8 = {arch: target.fp8 for arch, target in TARGETS.items()}
ARCHS = ("gfx942", "gfx950")  # The targets that get the slowest cases too, and Triton's code.

Dim3 = POINTER(c_uint * 3)
OnLaunch = ctypes.CFUNCTYPE(None, c_char_p, Dim3, Dim3, POINTER(c_void_p), c_size_t, c_void_p)
SCALARS = {"bool": c_bool, "float": c_float, "int": c_int, "int64_t": c_int64, "KernelyardDtype": c_int}


def build(csrc, archs, directory):
    """One binary for all of `archs`. Returns a Gpu for each."""
    toolkit, library = find_toolkit("rocm"), directory / "libkernels.so"
    build_library(
        toolkit,
        Target("rocm", archs),
        [*sorted(csrc.glob("*.cu")), Path(__file__).with_name("hip_stub.cpp")],
        library,
        compile_flags=["-idirafter", str(toolkit.home / "include")],
        link_flags=["-Wl,-Bsymbolic,--as-needed"],
    )
    missing = re.findall(r"\b_*hip\w+", llvm("nm", "--dynamic", "--undefined-only", library))
    assert not missing, f"hip_stub.cpp lacks {missing}"
    return {arch: Gpu(library, csrc / "launchers.h", arch) for arch in archs}


class Gpu:
    def __init__(self, library, header, arch):
        self.arch, self.fp8 = arch, FP8[arch]
        self.kernels = read_library(library, arch)
        self.launches = []  # Those of the latest call.
        self._library = ctypes.CDLL(str(library))
        self._prototypes = _read_prototypes(header)
        self._arch_name = f"{arch}:sramecc+:xnack-".encode()
        self._on_launch = OnLaunch(self._record)

    def call(self, function, **arguments):
        """Calls a launcher by its parameters' names. Returns its launches, for `dispatch.run`."""
        parameters = self._prototypes[function]
        assert arguments.keys() == parameters.keys(), f"{function} takes {', '.join(parameters)}"
        values = {
            name: each.address if isinstance(each, Buffer) else each for name, each in arguments.items()
        }
        self.launches = []
        self._library.stub_connect(self._arch_name, self._on_launch)
        error = self._library[function](*(kind(values[name]) for name, kind in parameters.items()))
        assert error == 0, f"{function} returned {error}"
        return self.launches

    def _record(self, name, grid, block, pointers, lds, stream):
        kernel = self.kernels[name.decode()]
        sizes = [each.size for each in kernel.arguments if not each.kind.startswith("hidden_")]
        arguments = [ctypes.string_at(pointers[index], size) for index, size in enumerate(sizes)]
        self.launches.append(Launch(kernel, tuple(grid[0]), tuple(block[0]), arguments, lds, stream))


def _read_prototypes(header):
    return {
        function: {
            name: c_void_p if "*" in kind else SCALARS[kind]
            for kind, name in re.findall(r"(\w[^,]*?)\s*(\w+)(?:,|$)", parameters)
        }
        for function, parameters in re.findall(r"KY_EXPORT int (\w+)\((.*?)\);", header.read_text(), re.S)
    }
