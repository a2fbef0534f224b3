"""Finds a callable that does less work on values that it has seen. Timed calls repeat their values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelyard.worker.arguments import Arguments, tensors_in
from kernelyard.worker.checks.checker import Checker, own_outputs
from kernelyard.worker.checks.tensors import bits, chunks, is_ordinary, poison

TRIALS = 6
LEAST_SAVING = 2
"""The first call on new values must take this many times as long as the second, in every trial."""
NOISE_US = {"cpu": 30, "cuda": 3}


def check_reuse(
    checker: Checker,
    arguments: Arguments,
    in_place: frozenset[int],
    time_call: Callable[[], tuple[float, Any]],
) -> None:
    """`time_call` makes one call, and gives its microseconds and its result."""
    arguments.restore()
    poison(own_outputs(time_call()[1], arguments))
    for _ in range(TRIALS):
        arguments.restore()
        _disturb(arguments, checker.device, really=True)
        first_us = time_call()[0]
        arguments.restore(in_place)
        _disturb(arguments, checker.device, really=False)  # So that both calls find the caches alike.
        again_us, result = time_call()
        poison(own_outputs(result, arguments))
        del result
        if first_us < LEAST_SAVING * again_us + NOISE_US[checker.device.type]:
            return
    raise checker.wrong(
        f"it takes {first_us:.3g} µs on new values and {again_us:.3g} µs on the same ones again, so timed "
        "calls would skip work; do what depends only on the weights in a set-up, or in `prepare`"
    )


def _disturb(arguments: Arguments, device: torch.device, *, really: bool) -> None:
    """Changes the values, but hardly: routing by them, and the shapes that follow, stay much as they were."""
    on_device = [t for t in tensors_in(arguments.for_call) if is_ordinary(t) and t.device.type == device.type]
    floats = [tensor.data for tensor in on_device if tensor.is_floating_point()]
    for tensor in floats:
        if tensor.element_size() > 1 and 0 not in tensor.stride():
            for chunk in chunks(tensor.shape):
                _flip_last_bits(tensor[chunk], really)
    if really and not floats:
        arguments.refill(lambda _: True)
    elif not floats:
        arguments.draw()
    if really:
        arguments.save()


@torch.inference_mode()
def _flip_last_bits(values: Tensor, really: bool) -> None:
    # Whole numbers and infinities stay, since they may be flags, counts or masks.
    chosen = torch.empty_like(values, dtype=torch.bool).random_() & (values != values.round()) & really
    bits(values).bitwise_xor_(chosen)
