"""An entry of the catalogue, and the means to make its inputs and its reference."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

IGNORED = -100


@dataclass(frozen=True)
class Kernel:
    """A right kernel, and wrong versions of it.

    inputs     takes `device`, and gives a tuple of fresh random arguments of fixed shapes
    reference  computes in float32, or float64 for a float32 kernel, and casts to the kernel's dtype
    run        the kernel, which we did not write
    faults     called like `run`; one whose name starts with "memory:" may end the GPU's context
    writes     positions of the arguments that are written in place, and checked like results
    scratch    positions of the arguments that the kernel may leave holding anything
    """

    name: str
    inputs: Callable
    reference: Callable
    run: Callable
    faults: dict[str, Callable] = field(default_factory=dict)
    writes: tuple[int, ...] = ()
    scratch: tuple[int, ...] = ()


def normal(dtype, *shapes, scale=1.0):
    """Inputs: a normally distributed tensor of each shape."""
    return lambda device: tuple((scale * torch.randn(shape, device=device)).to(dtype) for shape in shapes)


def gains(dtype, size):
    """Inputs: the weight of a norm."""
    return lambda device: ((1 + 0.2 * torch.randn(size, device=device)).to(dtype),)


def labels(rows, classes):
    """Inputs: a class for each row, or IGNORED for a tenth of them."""

    def inputs(device):
        padding = torch.rand(rows, device=device) < 0.1
        return (torch.randint(classes, (rows,), device=device).masked_fill(padding, IGNORED),)

    return inputs


def leaves(inputs):
    """The same inputs, with gradients wanted."""
    return lambda device: tuple(x.requires_grad_() for x in inputs(device))


def joined(*parts):
    """Several inputs, one after another."""
    return lambda device: tuple(x for part in parts for x in part(device))


def backward(forward):
    """Runs `forward`, and gives the leaves' gradients. The incoming gradient is one more argument."""

    def run(*arguments):
        *inputs, incoming = arguments
        with torch.enable_grad():
            return torch.autograd.grad(forward(*inputs), [x for x in inputs if x.requires_grad], incoming)

    return run


def widened(x, narrow):
    """`x` in the dtype in which the reference for a `narrow` result is computed."""
    if not x.is_floating_point():
        return x
    wide = torch.float32 if narrow.itemsize < 4 else torch.float64
    return x.detach().to(wide).requires_grad_(x.requires_grad)


def precisely(function, dtype=None):
    """`function` in higher precision, with its results cast to `dtype` or else the first argument's."""

    def reference(*arguments):
        narrow = dtype or arguments[0].dtype
        result = function(*(widened(x, narrow) for x in arguments))
        return tuple(x.to(narrow) for x in result) if isinstance(result, tuple) else result.to(narrow)

    return reference
