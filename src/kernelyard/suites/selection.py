"""The cases and implementations that a request picks from a suite."""

import itertools
import json
import math

from kernelyard.errors import Refused
from kernelyard.schema import MAX_CASES, Case, Request, SuiteInfo, Value


def select_cases(info: SuiteInfo, request: Request, *, cpu: bool) -> list[Case]:
    valid = [*info.optional_params, *info.params]
    for name, values in request.params.items():
        if name not in valid:
            raise Refused(f"suite {info.name} has no parameter {name!r}; valid: {', '.join(valid) or 'none'}")
        for value in values:
            _check_value(info, name, value)
    given = info.params | (info.cpu_params if cpu else {}) | request.params
    grid = {name: list(dict.fromkeys(given[name])) for name in valid if name in given}
    if (count := math.prod(map(len, grid.values()))) > MAX_CASES:
        raise Refused(f"{count} cases is over the limit of {MAX_CASES}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def select_impls(info: SuiteInfo, request: Request) -> list[str]:
    for name in request.impls or ():
        if name not in info.impls:
            raise Refused(f"suite {info.name} has no implementation {name!r}; valid: {', '.join(info.impls)}")
    return request.impls or info.default_impls


def _check_value(info: SuiteInfo, name: str, value: Value) -> None:
    if name in info.ranges:
        least, most = info.ranges[name]
        if type(value) is not int or not least <= value <= most:
            raise Refused(
                f"{name} cannot be {json.dumps(value)}; valid: whole numbers from {least} to {most}"
            )
    elif name in info.choices and value not in info.choices[name]:
        valid = ", ".join(map(json.dumps, info.choices[name]))
        raise Refused(f"{name} cannot be {json.dumps(value)}; valid: {valid}")
