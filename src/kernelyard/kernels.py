"""Loads a bare .cu or .hip file, and launches its kernels on tensors."""

import ctypes
import inspect
import operator
import os
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

# Keyed by how the C++ ABI spells the type: PyTorch's name for it, and `struct`'s.
_SCALARS = {
    "b": ("bool", "?"),
    "a": ("int8", "b"),
    "c": ("int8", "b"),
    "h": ("uint8", "B"),
    "s": ("int16", "h"),
    "t": ("uint16", "H"),
    "i": ("int32", "i"),
    "j": ("uint32", "I"),
    "l": ("int64", "q"),
    "x": ("int64", "q"),
    "m": ("uint64", "Q"),
    "y": ("uint64", "Q"),
    "f": ("float32", "f"),
    "d": ("float64", "d"),
    "6__half": ("float16", "e"),
    "DF16_": ("float16", "e"),
    "N3c104HalfE": ("float16", "e"),
}
# What else a pointer may point to. Any other type, such as void or uint4, takes a tensor of any dtype.
_POINTEES = {
    r"\d+__(nv|hip)_bfloat162?|DF16b|u6__bf16|N3c108BFloat16E": "bfloat16",
    r"7__half2": "float16",
    r"6float[234]|15HIP_vector_typeIf.*": "float32",
    r"7double2|15HIP_vector_typeId.*": "float64",
    r"\d+__(nv|hip)_fp8(x[24])?_e4m3|N3c1013Float8_e4m3fnE": "float8_e4m3fn",
    r"\d+__(nv|hip)_fp8(x[24])?_e5m2|N3c1011Float8_e5m2E": "float8_e5m2",
    r"\d+__hip_fp8(x[24])?_e4m3_fnuz": "float8_e4m3fnuz",
}


def load_kernels(
    path: str | os.PathLike[str],
    *,
    include_dirs: Sequence[str | os.PathLike[str]] = (),
    flags: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
) -> "Kernels":
    """Builds the file for `default_target()`, or raises BuildError. It needs no GPU.

    `load_kernels("scale.cu").scale[grid, block](x, y, n, 2.0)` then launches the `__global__` function
    `scale` on PyTorch's current stream. A third item in the brackets is dynamic shared memory, in bytes.

    Args:
        path: A .cu, .cuh or .hip file. Relative paths start at the calling file's directory.
        include_dirs: Where else its headers are.
        flags: For the compiler and the linker, such as `["-DTILE=64"]`.
        names: Names for instances of templates, such as `{"scale_f32": "scale<float>"}`.
    """
    from kernelyard.builder import default_target
    from kernelyard.builder.bare import build_bare

    if isinstance(flags, str) or isinstance(include_dirs, str):
        raise TypeError("`flags` and `include_dirs` are lists, not strings")
    frame = inspect.currentframe()
    caller = Path(frame.f_back.f_code.co_filename if frame and frame.f_back else "")
    base = caller.absolute().parent if caller.is_file() else Path.cwd()
    includes = [base / directory for directory in include_dirs]
    build = build_bare(base / path, default_target(), includes, flags, names or {})
    return Kernels(build.path, build.kernels)


class Kernels:
    """A file's kernels, as attributes. The library loads at first use, so building needs no GPU runtime."""

    def __init__(self, library: Path, parameters: Mapping[str, list[str]]) -> None:
        self._library, self._parameters = library, parameters

    def __dir__(self) -> list[str]:
        return list(self._parameters)

    def __getattr__(self, name: str) -> "Kernel":
        known = list(vars(self).get("_parameters", ()))
        if name not in known:
            raise AttributeError(
                f"no kernel `{name}`; the file has {', '.join(known)}. "
                "A template, or a name that two namespaces use, needs `names=`."
            )
        import torch  # noqa: F401  Its GPU runtime must be the first that the process loads.

        library, index = ctypes.PyDLL(str(self._library)), known.index(name)
        library.kernelyard_parameter_types.restype = library.kernelyard_launch.restype = ctypes.c_char_p
        types = library.kernelyard_parameter_types(index).decode().split()
        kernel = Kernel(name, self._parameters[name], types, partial(library.kernelyard_launch, index))
        setattr(self, name, kernel)
        return kernel


class Kernel:
    """Launch it as `kernel[grid, block](...)`, or `kernel[grid, block, shared_bytes](...)`."""

    def __init__(self, name: str, names: list[str], types: list[str], launch: Callable[[bytes], Any]) -> None:
        import torch

        self._name, self._launch, self._torch = name, launch, torch
        self._parameters = [
            _Parameter(f"{name}: argument {index + 1} (`{names[index]}`)", description)
            for index, description in enumerate(types)
        ]
        self._signature = f"{name}({', '.join(names[: len(types)])})"
        slots = "".join(f"{p.code}{-struct.calcsize(p.code) % 8}x" for p in self._parameters)
        self._pack = struct.Struct(f"<6IQQ{slots}").pack  # Launch, in csrc/loader/shim.h.

    def __call__(self, *args: object) -> None:
        raise TypeError(f"give a launch shape: {self._name}[grid, block](...)")

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise TypeError(f"write {self._name}[grid, block] or {self._name}[grid, block, shared_bytes]")
        shared = self._size("shared_bytes", shape[2]) if len(shape) == 3 else 0
        return partial(self._run, (*self._sizes("grid", shape[0]), *self._sizes("block", shape[1]), shared))

    def _sizes(self, what: str, sizes: Any) -> list[int]:
        if not isinstance(sizes, (tuple, list)):
            return [self._size(what, sizes), 1, 1]
        if not 1 <= len(sizes) <= 3:
            raise ValueError(f"{self._name}: {what} must have 1 to 3 dimensions, not {len(sizes)}")
        return [self._size(what, size) for size in sizes] + [1] * (3 - len(sizes))

    def _size(self, what: str, size: Any) -> int:
        if not hasattr(size, "__index__"):
            raise TypeError(f"{self._name}: {what} must be an integer, not {size!r}")
        if not 0 <= size < 2**31:
            raise ValueError(f"{self._name}: {what} must be from 0 to {2**31 - 1}, not {size}")
        return operator.index(size)

    def _run(self, shape: tuple[int, ...], *args: Any) -> None:
        if len(args) != len(self._parameters):
            raise TypeError(f"{self._signature} takes {len(self._parameters)} arguments, not {len(args)}")
        values = [parameter.convert(arg) for parameter, arg in zip(self._parameters, args, strict=True)]
        device = None
        for parameter, arg in zip(self._parameters, args, strict=True):
            if parameter.is_pointer and arg is not None:
                if not arg.is_cuda or device not in (None, arg.get_device()):
                    wanted = "the GPU" if device is None else f"cuda:{device}, as the others are"
                    raise ValueError(f"{parameter.label} must be on {wanted}, not {arg.device}")
                device = arg.get_device()
        if 0 in shape[:3]:  # The grid for an empty tensor.
            return

        cuda = self._torch.cuda
        device = cuda.current_device() if device is None else device
        previous = cuda._exchange_device(device)
        try:
            # Cheaper than building a torch.cuda.Stream.
            stream = self._torch._C._cuda_getCurrentRawStream(device)
            error = self._launch(self._pack(*shape, stream, *values))
        finally:
            cuda._maybe_exchange_device(previous)
        if error:
            raise RuntimeError(
                f"{self._name}: cannot launch grid {shape[:3]}, block {shape[3:6]} with {shape[6]} bytes of "
                f"shared memory: {error.decode()}"
            )


class _Parameter:
    """Checks one argument, and turns it into a number to pack."""

    def __init__(self, label: str, description: str) -> None:
        import torch

        mangled, _, unit = description.removeprefix("6KyTypeI").rpartition("E:")
        self.label, self.is_pointer = label, mangled.startswith("P")
        self._tensor, self._unit = torch.Tensor, int(unit)  # A pointer's alignment, or a value's size.
        self.convert: Callable[[Any], Any]
        if self.is_pointer:
            pointee = mangled[1:].lstrip("VK")
            known = {key: scalar[0] for key, scalar in _SCALARS.items()} | _POINTEES
            dtypes = (getattr(torch, name) for key, name in known.items() if re.fullmatch(key, pointee))
            self._dtype, self.code, self.convert = next(dtypes, None), "Q", self._address
        elif mangled in _SCALARS:
            self._type, self.code = _SCALARS[mangled]
            self.convert = self._float if self._type.startswith("float") else self._integer
            bits = 1 if self._type == "bool" else 8 * struct.calcsize(self.code)
            self._low = -(2 ** (bits - 1)) if self._type.startswith("int") else 0
            self._high = self._low + 2**bits - 1
        else:
            self.code, self.convert = f"{unit}s", self._bytes

    def _address(self, tensor: Any) -> int:
        if tensor is None:
            return 0
        if not isinstance(tensor, self._tensor):
            raise TypeError(f"{self.label} must be a tensor or None, not {type(tensor).__name__}")
        if self._dtype not in (None, tensor.dtype):
            raise TypeError(f"{self.label} must be a {self._dtype} tensor, not {tensor.dtype}")
        address = tensor.data_ptr()
        if address % self._unit:
            raise ValueError(f"{self.label} must start at a multiple of {self._unit} bytes")
        return address

    def _integer(self, value: Any) -> int:
        if type(value) is not int:
            if isinstance(value, self._tensor) or not hasattr(value, "__index__"):
                raise TypeError(f"{self.label} must be an integer, not {type(value).__name__}")
            value = operator.index(value)
        if not self._low <= value <= self._high:
            raise ValueError(f"{self.label} is {self._type}: {value} is outside {self._low} to {self._high}")
        return int(value)

    def _float(self, value: Any) -> Any:
        # A tensor would convert too, but by waiting for the GPU, which a graph cannot capture.
        if type(value) is not float and (isinstance(value, self._tensor) or not hasattr(value, "__float__")):
            raise TypeError(f"{self.label} must be a number, not {type(value).__name__}")
        try:
            struct.pack(f"<{self.code}", float(value))
        except OverflowError:
            raise ValueError(f"{self.label} is {self._type}: {value} is too large") from None
        return value

    def _bytes(self, value: Any) -> bytes:
        wanted = f"a ctypes.Structure or bytes of its size, {self._unit}"
        if not isinstance(value, (bytes, ctypes.Structure, ctypes.Array)):
            raise TypeError(f"{self.label} cannot be passed as {type(value).__name__}: use {wanted}")
        if len(packed := bytes(value)) != self._unit:
            raise ValueError(f"{self.label} takes {wanted}, not {len(packed)}")
        return packed
