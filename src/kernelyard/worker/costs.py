"""The work that a suite says one call does, which may depend on the arguments' values."""

import inspect
from collections.abc import Mapping, Sequence
from statistics import fmean

import torch
from pydantic import ValidationError

from kernelyard.errors import problems
from kernelyard.schema import Case
from kernelyard.suites.suite import Function, call_with
from kernelyard.worker.arguments import Arguments, tensors_in
from kernelyard.worker.protocol import Cost, Precision, Work

BITS = {"fp16": 16, "bf16": 16, "fp8": 8}
PRECISIONS: dict[torch.dtype, Precision] = {
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "fp8",
    torch.float8_e4m3fnuz: "fp8",
}
# Four-bit weights come packed in bytes or in words.
PACKED = (torch.float4_e2m1fn_x2, torch.uint8, torch.int32)


def work_of(
    function: Function | None, case: Case, device: torch.device, sets: list[Arguments], names: Sequence[str]
) -> Work:
    """If the suite's `function` takes any argument, the cost is its mean over the sets that were timed."""
    wanted = (inspect.signature(function).parameters.keys() - {*case, "device"}) if function else set()

    def cost_of(arguments: Arguments) -> Cost:
        arguments.restore()
        offered = dict(zip(names, arguments.values, strict=False)) | {"args": arguments.values}
        taken = {name: value for name, value in offered.items() if name in wanted}
        return _checked(call_with(function, case | taken, device) if function else {})

    costs = [cost_of(arguments) for arguments in (sets if wanted & {"args", *names} else sets[:1])]
    cost = costs[0]
    cost.bytes = cost.bytes and fmean(each.bytes or 0 for each in costs)
    cost.flops = cost.flops and fmean(each.flops or 0 for each in costs)
    bits = BITS[cost.precision] if cost.precision else _narrowest_bits(sets[0])
    if "precision" not in cost.model_fields_set:
        cost.precision = next((PRECISIONS.get(each.dtype) for each in tensors_in(sets[0].values)), None)
    return Work(cost=cost, operand_bits=bits)


def _checked(given: object) -> Cost:
    if not isinstance(given, Mapping):
        raise TypeError(f'`cost` must return a dict, such as {{"bytes": 1024}}, not {given!r:.60}')
    numbers = {name: value.item() if torch.is_tensor(value) else value for name, value in given.items()}
    try:
        return Cost.model_validate(numbers)
    except ValidationError as invalid:
        raise ValueError(f"in what `cost` returned: {problems(invalid)}") from None


def _narrowest_bits(arguments: Arguments) -> int:
    matrices = [tensor for tensor in tensors_in(arguments.for_call) if tensor.ndim > 1]
    return min((4 if each.dtype in PACKED else 8 * each.element_size() for each in matrices), default=16)
