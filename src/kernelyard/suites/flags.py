"""PyTorch's process-wide settings, such as TF32, kept apart for each implementation and the reference."""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any

import torch

from kernelyard.suites.suite import Function

Accessors = tuple[Callable[[], Any], Callable[[Any], object]]

# An older switch also sets the newer ones that follow it, and a backend's precision sets its operators'.
PRECISIONS = [
    ("generic", "all"),
    *(("cuda", operator) for operator in ("all", "matmul", "conv", "rnn")),
    *(("mkldnn", operator) for operator in ("all", "matmul", "conv", "rnn")),
]
# Each is read by torch._C._get_NAME, and written by torch._C._set_NAME.
# Not sdp_priority_order: PyTorch itself sets that at its first attention call, and means it for every caller.
SWITCHES = """
float32_matmul_precision cudnn_allow_tf32 cudnn_enabled cudnn_benchmark cudnn_deterministic miopen_immediate
cublas_allow_fp16_accumulation blas_preferred_backend linalg_preferred_backend rocm_fa_preferred_backend
sm_carveout_experimental mkldnn_enabled mkldnn_deterministic nnpack_enabled
math_sdp_allow_fp16_bf16_reduction deterministic_fill_uninitialized_memory
"""
AUTOCAST: list[tuple[Function, Function]] = [
    (torch.is_autocast_enabled, torch.set_autocast_enabled),
    (torch.get_autocast_dtype, torch.set_autocast_dtype),
]
COMPILER_CONFIGS = ("torch._dynamo.config", "torch._inductor.config", "torch._functorch.config")
SCALARS = bool | int | float | str
UNREADABLE = object()


def _default_device() -> torch.device | None:
    """None if none was set. `get_default_device` says "cpu" then, and setting that slows every operator."""
    return getattr(getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None), "device", None)


def _accessors() -> dict[Hashable, Accessors]:
    native: Any = torch._C
    cuda, mha = torch.backends.cuda, torch.backends.mha
    found: dict[Hashable, Accessors] = {
        name: (getattr(native, f"_get_{name}"), getattr(native, f"_set_{name}"))
        for name in SWITCHES.split()
        if hasattr(native, f"_get_{name}")
    }
    for place in PRECISIONS:
        get, put = native._get_fp32_precision_getter, native._set_fp32_precision_setter
        found[place] = (partial(get, *place), partial(put, *place))
    for name in ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"):
        found[name] = (getattr(native, f"_get_cublas_{name}"), partial(setattr, cuda.matmul, name))
    for name in ("flash_sdp", "mem_efficient_sdp", "math_sdp", "cudnn_sdp"):
        found[name] = (getattr(cuda, f"{name}_enabled"), getattr(cuda, f"enable_{name}"))
    for device in ("cpu", "cuda"):
        for read, write in AUTOCAST:
            found[read.__name__, device] = (partial(read, device), partial(write, device))
    for name in ("enabled", "strategy"):
        einsum = torch.backends.opt_einsum
        found["einsum", name] = (partial(getattr, einsum, name), partial(setattr, einsum, name))
    return found | {
        "deterministic": (
            lambda: (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ),
            lambda mode: native._set_deterministic_algorithms(mode[0], warn_only=mode[1]),
        ),
        "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "default_device": (_default_device, torch.set_default_device),
        "grad": (torch.is_grad_enabled, native._set_grad_enabled),
        "anomalies": (
            lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
            lambda mode: torch.set_anomaly_enabled(*mode),
        ),
        "attention_fast_path": (mha.get_fastpath_enabled, mha.set_fastpath_enabled),
        "threads": (torch.get_num_threads, torch.set_num_threads),
        "flush_denormal": (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    }


@dataclass(frozen=True)
class CompilerOption:
    config: str
    name: str

    @property
    def default(self) -> Any:
        entry = sys.modules[self.config]._config[self.name]
        return entry.env_value_default if isinstance(entry.env_value_default, SCALARS) else entry.default


def _compiler_options() -> dict[Hashable, Any]:
    """Those that are not at their defaults. Importing a compiler takes seconds, so none is imported here."""
    return {
        CompilerOption(config, name): value
        for config in COMPILER_CONFIGS
        if config in sys.modules
        for name, value in sys.modules[config]._get_dict(skip_default=True).items()
        if isinstance(value, SCALARS)
    }


def _default(name: Hashable) -> Any:
    return name.default if isinstance(name, CompilerOption) else None


@dataclass
class Flags:
    """Each owner has the suite's flags, with its own changes on top. The owner None is the suite itself."""

    accessors: dict[Hashable, Accessors] = field(default_factory=_accessors)
    _shared: dict[Hashable, Any] = field(default_factory=dict)
    _changes: dict[Hashable, dict[Hashable, Any]] = field(default_factory=dict)
    _owner: Hashable = None

    @contextmanager
    def of(self, owner: Hashable) -> Iterator[None]:
        outer = self._owner
        self._switch(owner)
        try:
            yield
        finally:
            self._switch(outer)

    def bind(self, function: Function, owner: Hashable) -> Function:
        @wraps(function)
        def bound(*args: Any, **kwargs: Any) -> Any:
            with self.of(owner):
                return function(*args, **kwargs)

        return bound

    def _get(self, name: Hashable) -> Any:
        try:
            return self.accessors[name][0]()
        except RuntimeError:  # An older switch refuses to be read once newer ones disagree with it.
            return UNREADABLE

    def _switch(self, owner: Hashable) -> None:
        if owner == self._owner:
            return
        options = _compiler_options()
        now = {name: self._get(name) for name in self.accessors} | options
        if self._owner is None:
            self._shared = now
        else:
            now = {name: _default(name) for name in self._shared} | now
            self._changes[self._owner] = {
                name: value for name, value in now.items() if value != self._shared.get(name, _default(name))
            }
        self._owner = owner
        wanted = {name: _default(name) for name in options} | self._shared | self._changes.get(owner, {})
        if wanted == now:
            return
        for name, value in wanted.items():
            if isinstance(name, CompilerOption):
                if value != options.get(name, name.default):
                    setattr(sys.modules[name.config], name.name, value)
            elif value is not UNREADABLE and value != self._get(name):
                self.accessors[name][1](value)


FLAGS = Flags()
"""The settings are the process's, so there is one record of who set them."""
