"""Has Triton specialise and compile each launch for the target, by its own code, and stop at the launch."""

import operator
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

import torch
import triton
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime import Autotuner, JITFunction
from triton.runtime._allocation import NullAllocator, _allocator
from triton.runtime.errors import OutOfResources, PTXASError

from kernelyard.worker.arguments import tensors_in
from kernelyard.worker.blame import describe
from kernelyard.worker.facts.device import StandIn
from kernelyard.worker.facts.launches import CannotLaunch, DoesNotFit, Launches
from kernelyard.worker.facts.machine_code import read_code
from kernelyard.worker.facts.targets import GpuModel, Usage
from kernelyard.worker.facts.tensors import GPU, NeedsGpu, forget_values, is_out_of_reach
from kernelyard.worker.tuning import spelled_config

# Triton's autotuner passes over a candidate for these. Any other error ends the call.
PASSED_OVER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
FP8_NAMES = {
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5b16": "float8_e5m2fnuz",
}
NATIVE_FP8 = {
    "gfx942": ("fp8e4b8", "fp8e5b16"),
    "gfx950": ("fp8e4nv", "fp8e5"),
    "gfx1201": ("fp8e4nv", "fp8e5"),
}
COMPILERS = min(8, os.cpu_count() or 1)


def intercept_triton(launches: Launches) -> None:
    triton.runtime.driver.set_active(_Driver(launches.model))
    compile_and_launch = JITFunction.run

    def run(function: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return compile_and_launch(function, *args, **kwargs)
        except Exception as error:
            # A TypeError is the caller's, whose line says more than the kernel's name.
            if not launches.fault(error) and not isinstance(error, TypeError):
                launches.add_broken(function.__name__, error, _problem(error, launches.model))
            raise

    JITFunction.run = run
    CompiledKernel.launch_metadata = lambda *_: None  # It would refuse a kernel before its facts were read.
    CompiledKernel.run = property(lambda kernel: partial(_launch, launches, kernel))
    Autotuner.run = lambda tuner, *args, **kwargs: _try_candidates(launches, tuner, args, kwargs)

    def follow_own_tuner(kind: Any) -> None:
        """A library's subclass may have a choice ready. If it starts timing, all candidates are tried."""
        choose = kind.run

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            with suppress(NeedsGpu):
                return choose(tuner, *args, **kwargs)
            return _try_candidates(launches, tuner, args, kwargs)

        kind.run = run

    Autotuner.__init_subclass__ = classmethod(follow_own_tuner)


def _launch(launches: Launches, kernel: Any, x: int, y: int, z: int, *arguments: Any) -> None:
    metadata, model = kernel.metadata, launches.model
    x, y, z = map(operator.index, (x, y, z))  # As Triton's launcher does, which takes no 4.0.
    usage = _usage(kernel.name, kernel.kernel, model)
    block = (metadata.num_warps * model.warp_size, 1, 1)
    with suppress(OutOfResources):  # Callers may read its n_regs. The next lines raise, with more detail.
        kernel._init_handles()
    if (columns := getattr(metadata, "tmem_size", None) or 0) > 512:
        raise OutOfResources(columns, 512, "tensor memory")
    if getattr(metadata, "global_scratch_size", 0) and isinstance(_allocator.get(), NullAllocator):
        raise CannotLaunch(f"needs memory for its descriptors on {model.arch}: call triton.set_allocator")
    # The kernel's own arguments come last.
    for (name, kind), argument in zip(
        reversed(kernel.src.signature.items()), reversed(arguments), strict=False
    ):
        if re.search(r"\*|tensordesc", str(kind)) and any(map(is_out_of_reach, _tensors(argument))):
            raise CannotLaunch(f"is given a CPU tensor for `{name}`")
    try:
        launches.add(kernel.name, usage, (x * metadata.num_ctas, y, z), block, metadata.shared)
    except DoesNotFit as shortage:
        if metadata.shared > model.block_shared_bytes:
            raise OutOfResources(metadata.shared, model.block_shared_bytes, "shared memory") from shortage
        raise OutOfResources(block[0], model.max_threads(usage), "threads") from shortage
    if model.backend == "rocm":  # For NVIDIA, Triton refuses a type that the GPU lacks.
        types = set(re.findall(r"fp8e\w+", str(kernel.src.signature)))
        for name in sorted(types.difference(NATIVE_FP8.get(model.arch, ()))):
            launches.warn(f"{model.arch} has no {FP8_NAMES[name]}, so {kernel.name} converts it in software")
    forget_values(_tensors(arguments))


def _tensors(arguments: Any) -> list[torch.Tensor]:
    """A tensor descriptor has its tensor in `base`."""
    return tensors_in([getattr(argument, "base", argument) for argument in tree_leaves(arguments)])


def _try_candidates(launches: Launches, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In place of tuning, whose choice Triton might keep on disk, where a real run would find it."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs

    def run(config: Any, **overrides: Any) -> Any:
        if config.pre_hook:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        return tuner.fn.run(*args, **kwargs | overrides, **config.all_kwargs())

    # This pass only fills Triton's cache, on several cores. The next one meets any error again.
    found = launches.kernels
    launches.kernels = []
    with ThreadPoolExecutor(COMPILERS) as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
        for config in configs:
            with suppress(Exception):
                run(config, warmup=True)
    launches.kernels = found

    fitting, errors = [], []
    for config in configs:
        launches.config = spelled_config(config) if len(tuner.configs) > 1 else None
        try:
            fitting.append((config, run(config)))
        except PASSED_OVER as error:
            errors.append(error)
        finally:
            launches.config = None
    if not fitting:
        raise launches.none_fits(errors)
    tuner.best_config, kernel = fitting[0]
    return kernel


def _problem(error: Exception, model: GpuModel) -> str:
    if isinstance(error, OutOfResources):
        return f"needs {error.required:,} of {error.name}, and {model.arch} has {error.limit:,}"
    if isinstance(error, CannotLaunch):
        return str(error)
    message = describe(error)
    if "LLD failed to link" in message:  # The assembler's own words go only to standard error.
        message = "its code does not assemble or link, as with inline PTX; the job's log says more"
    # Each function that called the faulty one adds an excerpt of its source. The cause comes last.
    while isinstance(error, CompilationError):
        asserted = "a static assertion failed" if isinstance(error, CompileTimeAssertionFailure) else None
        if said := error.error_message or asserted:
            line = error.src.splitlines()[error.node.lineno - 1].strip() if error.src else ""
            message = f"{said} (in `{line}`)" if line else said
        error = error.__cause__
    return f"does not compile for {model.arch}: {message}"


@cache
def _usage(name: str, code: bytes, model: GpuModel) -> Usage:
    return read_code(code, model)[name]


class _Properties(dict[str, object]):
    def __missing__(self, name: str) -> NoReturn:
        raise NeedsGpu(f"it asks for the GPU's {name}")


@dataclass
class _Driver(StandIn):
    """What Triton, and libraries that use it, ask of `triton.runtime.driver.active` and of its `utils`."""

    model: GpuModel

    @property
    def utils(self) -> "_Driver":
        return self

    def get_current_target(self) -> Any:
        model = self.model
        if model.backend == "rocm":
            return GPUTarget("hip", model.arch, model.warp_size)
        return GPUTarget("cuda", int(model.arch.removeprefix("sm_")), model.warp_size)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self.model.capability

    def get_device_properties(self, device: object) -> dict[str, object]:
        properties: Any = torch.cuda.get_device_properties(0)
        return _Properties(
            arch=self.model.arch,
            max_shared_mem=self.model.block_shared_bytes,
            max_num_regs=properties.regs_per_multiprocessor,
            max_threads_per_sm=properties.max_threads_per_multi_processor,
            multiprocessor_count=self.model.multiprocessors,
            warpSize=self.model.warp_size,
        )

    def get_benchmarker(self) -> Callable[..., NoReturn]:
        return self.get_empty_cache_for_benchmark

    def get_empty_cache_for_benchmark(self, *_: object, **__: object) -> NoReturn:
        raise NeedsGpu("it times work on the GPU")

    def launcher_cls(self, *_: object) -> None:
        pass

    def load_binary(self, name: str, code: bytes, *_: object) -> tuple[int, ...]:
        """A module, a function, its registers, its spills in words, and the most threads of a block."""
        usage = _usage(name, code, self.model)
        return 0, 0, usage.registers, (usage.local_bytes or 0) // 4, self.model.max_threads(usage)
