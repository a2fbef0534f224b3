"""What a suite's author writes against."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from kernelyard.schema import Case, Grid, SuiteInfo, Value

if TYPE_CHECKING:
    import torch

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

# At a tolerance of one half, an output of zeros would pass.
MAX_TOLERANCE = 0.25


class Skip(Exception):
    """Raised by an implementation, or its set-up, that does not apply to this case or device."""


def need_gpu(device: "torch.device") -> None:
    if device.type == "cpu":
        raise Skip("needs a GPU")


class Options(TypedDict, total=False):
    reference: Function
    cost: Function
    tolerance: float
    differs: str
    requires: str
    default: bool


@dataclass(frozen=True)
class Impl:
    name: str
    setup: Function
    """Takes the parameters that it names, and `device`. Gives the callable, or a list to tune over."""
    reference: Function | None = None
    cost: Function | None = None
    tolerance: float | None = None
    differs: str | None = None
    """How its work differs from the other columns', such as "bf16 out"."""
    requires: str | None = None
    """A module without which the column is skipped."""
    default: bool = True
    """False: it runs only when asked for."""


class Suite:
    """Cases, their inputs, a reference, and implementations to check and time against it.

    `params` gives each parameter's values, and every combination is a case. `cpu_params` replaces some on a
    CPU. `writes` names, or numbers, the arguments that are written in place: they are checked like results.
    `tolerance` replaces the relative error that the output's dtype allows.
    """

    def __init__(
        self,
        name: str,
        params: Mapping[str, Iterable[Value]] | None = None,
        *,
        cpu_params: Mapping[str, Iterable[Value]] | None = None,
        writes: Sequence[str | int] = (),
        tolerance: float | None = None,
    ) -> None:
        self.name = name
        self.params = _grid(params or {})
        self.cpu_params = _grid(cpu_params or {})
        if unknown := self.cpu_params.keys() - self.params.keys():
            raise ValueError(f"`cpu_params` names {min(unknown)!r}, which is not in `params`")
        self.writes = [writes] if isinstance(writes, str | int) else list(writes)
        self.tolerance = _checked(tolerance)
        self.impls: dict[str, Impl] = {}
        self.make_inputs: Function | None = None
        self.default_reference: Function | None = None
        self.default_cost: Function | None = None

    def inputs(self, function: F) -> F:
        """Marks the function that makes fresh arguments from the parameters that it names, and `device`."""
        self.make_inputs = function
        return function

    def reference(self, function: F) -> F:
        """Marks the function whose results, and writes, are right."""
        self.default_reference = function
        return function

    def cost(self, function: F) -> F:
        """Marks the function that gives a case's least `bytes` moved and its `flops`."""
        self.default_cost = function
        return function

    def impl(self, name: str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Adds a column. The function takes the arguments that `inputs` makes."""

        def add(function: F) -> F:
            self.setup(name, **options)(lambda: function)
            return function

        _check_name(name)
        return add

    def setup(self, name: str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Adds a column that needs untimed work for each case, such as making a model.

        The function takes the parameters that it names, and `device`, and returns the callable to time. If it
        returns a list of them, the fastest is kept.
        """

        def add(function: F) -> F:
            if name in self.impls:
                raise ValueError(f"two implementations are named {name!r}")
            _checked(options.get("tolerance"))
            self.impls[name] = Impl(name, function, **options)
            return function

        _check_name(name)
        return add

    def written_positions(self, reference: Function) -> list[int]:
        names = list(inspect.signature(reference).parameters) if self.writes else []
        for entry in self.writes:
            if isinstance(entry, str) and entry not in names:
                raise ValueError(f"writes names {entry!r}, but the reference takes {', '.join(names)}")
        return [names.index(entry) if isinstance(entry, str) else entry for entry in self.writes]

    def info(self) -> SuiteInfo:
        """Raises ValueError if a part is missing."""
        if self.make_inputs is None:
            raise ValueError("the suite has no @suite.inputs function")
        if not self.impls:
            raise ValueError("the suite has no @suite.impl function")
        for impl in self.impls.values():
            if not (reference := impl.reference or self.default_reference):
                raise ValueError(f"the suite has no @suite.reference function to check {impl.name!r} against")
            self.written_positions(reference)
        arguments = inspect.signature(self.make_inputs).parameters.values()
        return SuiteInfo(
            name=self.name,
            params=self.params,
            cpu_params=self.cpu_params,
            optional_params=[
                argument.name
                for argument in arguments
                if argument.default is not argument.empty and argument.name not in (*self.params, "device")
            ],
            impls=list(self.impls),
            default_impls=[impl.name for impl in self.impls.values() if impl.default],
        )


def call_with(function: Function, case: Case, device: object) -> Any:
    """Calls a suite's function with those of the case's parameters, and `device`, that it takes."""
    taken = inspect.signature(function).parameters
    takes_all = any(argument.kind is argument.VAR_KEYWORD for argument in taken.values())
    offered = {**case, "device": device}
    return function(**{name: value for name, value in offered.items() if takes_all or name in taken})


def _grid(params: Mapping[str, Iterable[Value]]) -> Grid:
    grid: Grid = {
        name: [values] if isinstance(values, Value) else list(values) for name, values in params.items()
    }
    for name, values in grid.items():
        if name == "device":
            raise ValueError("a parameter cannot be named 'device': the job supplies that")
        if not values or not all(isinstance(value, Value) for value in values):
            raise ValueError(f"parameter {name!r} needs one or more numbers, strings or booleans: {values!r}")
    return grid


def _checked(tolerance: float | None) -> float | None:
    if tolerance is not None and not 0 <= tolerance <= MAX_TOLERANCE:
        raise ValueError(f"tolerance {tolerance} is not between 0 and {MAX_TOLERANCE}")
    return tolerance


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError('a column needs a name, as in @suite.impl("name")')
