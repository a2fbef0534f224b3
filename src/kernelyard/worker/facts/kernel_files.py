"""Has `load_kernels` compile its file for the target, and give kernels that stop at the launch.

The library is read and never loaded, since the target's runtime may not be here.
"""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from torch import Tensor
from torch.utils import cpp_extension

import kernelyard
from kernelyard import kernels
from kernelyard.builder.targets import ARCH_VARIABLES
from kernelyard.errors import BuildError
from kernelyard.worker.facts.launches import Launches
from kernelyard.worker.facts.machine_code import read_library
from kernelyard.worker.facts.targets import GpuModel, Usage
from kernelyard.worker.facts.tensors import NeedsGpu, forget_values

_load_kernels = kernels.load_kernels


def intercept_kernel_files(launches: Launches) -> None:
    model = launches.model
    os.environ["KERNELYARD_BACKEND"] = model.backend
    os.environ[ARCH_VARIABLES[model.backend]] = _build_arch(model)

    def load_kernels(path: Any, *, include_dirs: Sequence[Any] = (), **options: Any) -> "_File":
        caller = Path(sys._getframe(1).f_code.co_filename)
        base = caller.absolute().parent if caller.is_file() else Path.cwd()
        options["include_dirs"] = [base / directory for directory in include_dirs]
        try:
            return _File(launches, base / path, options)
        except BuildError as error:
            problem = str(error).replace(f"{Path.cwd()}/", "")  # The job's folder means nothing to its user.
            launches.blame(error, f"{Path(path).name} does not compile for {model.arch}: {problem}")
            raise

    replace_load_kernels(load_kernels)
    # What `load` and `load_inline` build is linked with this machine's PyTorch, not with the target's.
    vars(cpp_extension)["_jit_compile"] = lambda name, *_, **__: _Extension(name)


def replace_load_kernels(function: Callable[..., object]) -> None:
    vars(kernelyard)["load_kernels"] = vars(kernels)["load_kernels"] = function


def _build_arch(model: GpuModel) -> str:
    """As PyTorch's variables spell it. From sm_90 on, the suffix opens that GPU's own instructions."""
    major, minor = model.capability
    return model.arch if model.backend == "rocm" else f"{major}.{minor}{'a' if major >= 9 else ''}"


@dataclass
class _Extension:
    _name: str

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def call(*_: object, **__: object) -> NoReturn:
            raise NeedsGpu(f"it calls {name} of the C++ extension {self._name}")

        return call


class _File:
    """Its own names are private, so that they hide no kernel's."""

    def __init__(self, launches: Launches, path: Path, options: dict[str, Any]) -> None:
        uncompressed = ["--no-compress"] if launches.model.backend == "cuda" else []
        options["flags"] = [*options.get("flags", ()), *uncompressed]
        self._load = partial(_load_kernels, path, **options)
        self._launches, self._names, self._real = launches, options.get("names") or {}, self._load()
        vars(self).update({name: _Kernel(name, self) for name in dir(self._real)})

    def __dir__(self) -> list[str]:
        return dir(self._real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)  # It has no such kernel either, and says which it has.

    def _usage(self, name: str) -> Usage:
        expression, model = self._names.get(name, name), self._launches.model
        found = _matching(expression, _declared(self._real, model))
        if len(found) > 1 and "<" in expression:
            # The compiler spells `int64_t` or a macro in its own way, so have it make no other instance.
            found = _matching(expression, _declared(self._load(names={name: expression}), model))
        if len(found) != 1:
            raise NeedsGpu(f"{len(found)} kernels in the file's machine code could be {expression}")
        return found[0]


def _declared(file: kernels.Kernels, model: GpuModel) -> dict[str, Usage]:
    """By the kernels' C++ names, spelt as `a::f<float,4>`."""
    usages = read_library(file._library, model)
    names = subprocess.check_output(["c++filt", "--no-params"], input="\n".join(usages), text=True)
    names = re.sub(r"\(anonymous namespace\)::|(?<=\d)[ul]+\b| ", "", names)
    return dict(zip(names.splitlines(), usages.values(), strict=True))


def _matching(expression: str, usages: dict[str, Usage]) -> list[Usage]:
    """The kernels with exactly this name, or else with its last part, whatever their template arguments."""

    def last_part(name: str) -> str:
        return name.partition("<")[0].rpartition("::")[2]

    wanted = expression.replace(" ", "").removeprefix("::")
    if wanted in usages:
        return [usages[wanted]]
    return [usage for name, usage in usages.items() if last_part(name) == last_part(wanted)]


class _Kernel(kernels.Kernel):
    def __init__(self, name: str, file: _File) -> None:
        self._name, self._file = name, file

    @cached_property
    def _usage(self) -> Usage:
        return self._file._usage(self._name)

    def _run(self, shape: tuple[int, ...], *args: Any) -> None:
        for number, argument in enumerate(args, 1):
            if isinstance(argument, Tensor) and argument.is_cpu:
                raise ValueError(f"{self._name}: argument {number} must be on the GPU, not cpu")
        if 0 not in shape[:3]:
            self._file._launches.add(self._name, self._usage, shape[:3], shape[3:6], shape[6])
            forget_values(args)
