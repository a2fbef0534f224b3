"""Tensors of any dtype and size as plain bits, in pieces small enough to work on."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeGuard

import torch
from torch import Tensor

CHUNK_ELEMENTS = 1 << 25
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

Chunk = tuple[slice, ...]


def chunks(shape: Sequence[int]) -> Iterator[Chunk]:
    """Cuts a shape into boxes of about equal size. Rows stay whole, unless one alone is too long."""
    if not shape:
        yield ()
        return
    length, inner = shape[0], math.prod(shape[1:])
    pieces = min(length, max(1, math.ceil(length * inner / CHUNK_ELEMENTS)))
    for piece in range(pieces):
        for rest in chunks(shape[1:]):
            yield (slice(piece * length // pieces, (piece + 1) * length // pieces), *rest)


def plain(tensor: Tensor) -> Tensor:
    """The same values in a dense tensor of real numbers. A complex one gains a last dimension of 2."""
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()


def bits(tensor: Tensor) -> Tensor:
    """A view as signed integers, on which every operator works whatever the dtype."""
    tensor = plain(tensor)
    return tensor.view(INTEGERS[tensor.element_size()])


def same_bits(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype or first.device != second.device:
        return False
    first, second = bits(first), bits(second)
    return all(torch.equal(first[chunk], second[chunk]) for chunk in chunks(first.shape))


def copy_of(tensor: Tensor) -> Tensor:
    """PyTorch cannot clone its packed and sub-byte dtypes on every device."""
    if tensor.element_size() == 1 and tensor.layout == torch.strided and not tensor.is_quantized:
        return bits(tensor).clone().view(tensor.dtype)
    return tensor.detach().clone()


def is_ordinary(value: object) -> TypeGuard[Tensor]:
    """Whether it is a dense tensor whose values are the bytes of its storage."""
    if type(value) is not Tensor and type(value) is not torch.nn.Parameter:
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_quantized)


def address(tensor: Tensor) -> int:
    """Of its storage, which its views share. A sparse tensor has none, and gives 0."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def raw(tensor: Tensor) -> Tensor:
    """The bytes behind a tensor. A write here suits any strides, and leaves its version as it was."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.cuda.synchronize()


@torch.inference_mode()
def poison(outputs: list[Tensor]) -> None:
    for output in outputs:
        bits(output).fill_(-1)  # All ones is NaN in nearly every float format.


def any_unwritten(outputs: list[Tensor]) -> bool:
    """Whether a float output is still all poison. In integers, all ones could be right."""
    floats = [bits(output) for output in outputs if output.is_floating_point()]
    firsts = torch.stack([each[(0,) * each.dim()] for each in floats]).tolist() if floats else []
    return any(first == -1 and (each == -1).all() for first, each in zip(firsts, floats, strict=True))
