"""The cases and implementations that a request picks from a suite."""

import itertools
import math
import re
from functools import cache

from kernelyard.errors import Refused
from kernelyard.schema import MAX_CASES, Case, Grid, Request, SuiteInfo, Value
from kernelyard.suites.values import Parameter, spelled

BAD_CASE = re.compile(r"case (?P<number>\d+) of the request, at (?P<name>.*?): ")
"""How a refusal starts, so that the command line can put a file's line and column in its place."""


def select_cases(info: SuiteInfo, request: Request, *, cpu: bool) -> list[Case]:
    """Each case of the list, crossed with the values of the parameters that it leaves out."""
    asked, listed = _typed(info, request)
    in_list = {name for case in listed for name in case}
    # A case that leaves out one of the suite's `params` takes its values. The list's other names select.
    given = info.params | (info.cpu_params if cpu else {})
    given |= {name: values for name, values in asked.items() if name in given or name not in in_list}
    grid = {name: list(dict.fromkeys(given[name])) for name in _names(info) if name in given}
    wanted = {name: values for name, values in asked.items() if name in in_list}

    distinct = list({frozenset(case.items()): case for case in listed}.values())
    chosen = _select(distinct or [{}], wanted, {n: [value] for n, value in info.defaults.items()} | grid)
    grids = [
        {name: values for name, values in grid.items() if name not in case}
        | {name: [value] for name, value in case.items()}
        for case in chosen
    ]
    if (count := sum(math.prod(map(len, each.values())) for each in grids)) > MAX_CASES:
        raise Refused(f"{count} cases is over the limit of {MAX_CASES}")
    return [dict(zip(each, row, strict=True)) for each in grids for row in itertools.product(*each.values())]


def select_impls(info: SuiteInfo, request: Request) -> list[str]:
    for name in request.impls or ():
        if name not in info.impls:
            raise Refused(f"suite {info.name} has no implementation {name!r}; valid: {', '.join(info.impls)}")
    return request.impls or info.default_impls


def _names(info: SuiteInfo) -> list[str]:
    listed = (name for case in info.cases for name in case)
    return list(dict.fromkeys([*info.optional_params, *info.params, *listed, *info.required_params]))


def _typed(info: SuiteInfo, request: Request) -> tuple[Grid, list[Case]]:
    """The request's values and the list of cases, in the suite's own types."""
    valid = _names(info)

    @cache
    def parameter(name: str) -> Parameter:
        if name not in valid:
            raise Refused(f"suite {info.name} has no parameter {name!r}; valid: {', '.join(valid) or 'none'}")
        return Parameter(info, name)

    asked = {name: list(map(parameter(name).typed, values)) for name, values in request.params.items()}
    if request.cases is None:
        return asked, info.cases
    by_letters = {name.lower(): name for name in valid}  # A spreadsheet's header may have M for m.
    in_list = {name.lower() for case in request.cases for name in case}
    crossed = info.params.keys() | {name for name in asked if name.lower() not in in_list}
    listed: list[Case] = []
    for number, case in enumerate(request.cases, 1):
        listed.append({})
        try:
            for name, value in case.items():
                own_name = name if name in valid else by_letters.get(name.lower(), name)
                listed[-1][own_name] = parameter(own_name).typed(value)
            for name in info.required_params:
                if name not in listed[-1] and name not in crossed:
                    raise Refused(f"suite {info.name} needs a value for {name}")
        except Refused as refusal:
            raise Refused(f"case {number} of the request, at {name}: {refusal}") from None
    return asked, listed


def _select(cases: list[Case], wanted: Grid, otherwise: Grid) -> list[Case]:
    """Every wanted value must select a case, since a mistyped one would leave a shape untested in silence."""

    def values_of(case: Case, name: str) -> list[Value]:
        return [case[name]] if name in case else otherwise.get(name, [])

    def matches(case: Case, name: str) -> bool:
        return any(value in wanted[name] for value in values_of(case, name))

    chosen = [case for case in cases if all(matches(case, name) for name in wanted)]
    for name, values in wanted.items():
        present = list(dict.fromkeys(value for case in cases for value in values_of(case, name)))
        if missing := [value for value in values if value not in present]:
            raise Refused(
                f"no case has {name}={spelled(missing[:1])}; the list has {spelled(present)}. "
                "To run other values, give your own cases"
            )
    if not chosen:
        together = " and ".join(f"{name}={spelled(values)}" for name, values in wanted.items())
        raise Refused(f"no case has {together} together")
    return chosen
