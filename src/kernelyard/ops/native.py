"""Registers operators, and loads the extension when the first GPU tensor arrives."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("kernelyard", "DEF")


def define(schema: str, portable: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """Declares an operator and returns it. `portable` serves devices that have no native build.

    Loading the extension registers its kernels for GPU tensors, which then no longer reach Python.
    """
    name = _library.define(schema)
    operator = getattr(torch.ops.kernelyard, name).default

    def require_tensors(args: tuple[Any, ...]) -> None:
        """The dispatcher lets None through for any tensor. check_given in csrc/bind.h is the GPU's check."""
        for argument, value in zip(operator._schema.arguments, args, strict=False):
            if value is None and isinstance(argument.type, torch.TensorType):
                raise RuntimeError(f"`{argument.name}` must be a tensor, not None")

    def traced(*args: Any) -> Any:
        require_tensors(args)
        return fake(*args)

    def without_extension(*args: Any) -> Any:
        require_tensors(args)
        device = args[0].device
        if device.type != "cuda":
            with torch.no_grad():
                return portable(*args)
        _load_extension(device)
        return operator(*args)

    _library.impl(name, without_extension, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # Results never require a gradient.
    torch.library.register_fake(operator, traced, lib=_library)
    return operator


def require_same_device(name: str, tensor: torch.Tensor, other: str, device: torch.device) -> None:
    if tensor.device != device:
        raise RuntimeError(f"`{name}` must be on the same device as {other}, {device}, not {tensor.device}")


def device_arch(device: torch.device) -> str:
    """As builds name it: sm_90, gfx950."""
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return str(properties.gcnArchName).partition(":")[0]
    return f"sm_{properties.major}{properties.minor}"


def _load_extension(device: torch.device) -> None:
    from kernelyard.builder import default_target, find_extension

    # A process loads one build, so prefer one that serves all its GPUs.
    every = tuple(device_arch(torch.device("cuda", index)) for index in range(torch.cuda.device_count()))
    target = default_target(archs=[device_arch(device)])
    build = find_extension(default_target(archs=every)) or find_extension(target)
    if build is None:
        raise RuntimeError(
            f"Kernelyard's extension is not built for {target}. Run `kernelyard build --arch "
            f"{target.archs[0]}`, or install a wheel that has it prebuilt."
        )
    torch.ops.load_library(str(build.path))
