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
Tolerance = float | Sequence[float | None] | Mapping[str | int, float | None]
"""One for all outputs; a list for the results; or by a result's position or key, or an argument's name."""
Positions = Sequence[str | int] | str | int
"""Arguments, by name or by position."""

CHECK_VALUES = ("args", "got", "want", "written", "want_written")

# At a tolerance of one half, an output of zeros would pass.
MAX_TOLERANCE = 0.25


class Skip(Exception):
    """Raised by an implementation, or its set-up, that does not apply to this case or device."""


def need_gpu(device: "torch.device") -> None:
    if device.type == "cpu":
        raise Skip("needs a GPU")


class Options(TypedDict, total=False):
    prepare: Function
    reference: Function
    cost: Function
    tolerance: Tolerance
    check: Function
    scratch: Positions
    allow_overread: bool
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
    tolerance: Tolerance | None = None
    differs: str | None = None
    """How its work differs from the other implementations', such as "bf16 out"."""
    requires: str | None = None
    """A module without which the implementation is skipped."""
    default: bool = True
    """False: it runs only when asked for."""
    check: Function | None = None
    scratch: Positions = ()
    """Besides the suite's."""
    allow_overread: bool = False
    prepare: Function | None = None
    """Takes each set of arguments, and gives those of the timed call, such as packed weights. Untimed."""


class Suite:
    """Cases, their inputs, a reference, and implementations to check and time against it.

    `params` gives each parameter's values, and every combination is a case. `cpu_params` replaces some on a
    CPU. `cases` lists values that go together, such as a model's shapes, and each is crossed with `params`.
    `writes` names, or numbers, the arguments that are written in place: they are checked like results.
    `scratch` lists those that may be left holding anything. `tolerance` replaces the relative error that an
    output's dtype allows. `allow_overread` lets kernels read past a tensor's ends, if the values go unused.
    """

    def __init__(
        self,
        name: str,
        params: Mapping[str, Iterable[Value]] | None = None,
        *,
        cpu_params: Mapping[str, Iterable[Value]] | None = None,
        cases: Iterable[Mapping[str, Value]] | None = None,
        writes: Positions = (),
        scratch: Positions = (),
        tolerance: Tolerance | None = None,
        allow_overread: bool = False,
    ) -> None:
        self.name = name
        self.params = _grid(params or {})
        self.cpu_params = _grid(cpu_params or {})
        if unknown := self.cpu_params.keys() - self.params.keys():
            raise ValueError(f"`cpu_params` names {min(unknown)!r}, which is not in `params`")
        self.cases = [] if cases is None else _cases(cases)
        if twice := [name for name in self._case_names if name in self.params]:
            raise ValueError(f"{twice[0]!r} is in both `params` and `cases`")
        self.writes = _listed(writes)
        self.scratch = _listed(scratch)
        self.allow_overread = allow_overread
        self.tolerance = _checked(tolerance)
        self.impls: dict[str, Impl] = {}
        self.make_inputs: Function | None = None
        self.default_reference: Function | None = None
        self.default_check: Function | None = None
        self.default_cost: Function | None = None

    def inputs(self, function: F) -> F:
        """Marks the function that makes fresh arguments from the parameters that it names, and `device`."""
        self.make_inputs = function
        return function

    def reference(self, function: F) -> F:
        """Marks the function whose results, and writes, are right."""
        self.default_reference = function
        return function

    def check(self, function: F) -> F:
        """Marks the function that judges a call, in place of the comparison with the reference.

        It takes any of these by name: `args`, the arguments as they were before the call; `got` and `want`,
        what the implementation and the reference returned; `written` and `want_written`, dicts of what each
        left in the arguments that `writes` lists; the parameters; and `device`. An AssertionError makes the
        row wrong. The suite needs a reference only if the check takes `want` or `want_written`.
        """
        self.default_check = function
        return function

    def cost(self, function: F) -> F:
        """Marks the function that gives a case's least `bytes` moved and its `flops`.

        It takes any of these by name: the parameters; `device`; `args`, the arguments of a call; and each
        argument, by the reference's name for it.
        """
        self.default_cost = function
        return function

    def impl(self, name: str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Adds an implementation. The function takes the arguments that `inputs` makes."""
        add_setup = self.setup(name, **options)

        def add(function: F) -> F:
            add_setup(lambda: function)
            return function

        return add

    def setup(self, name: str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Adds an implementation that needs untimed work for each case, such as making a model.

        The function takes the parameters that it names, and `device`, and returns the callable to time. If it
        returns a list of them, the fastest is kept.
        """
        if not isinstance(name, str):
            raise TypeError('an implementation needs a name, as in @suite.impl("name")')

        def add(function: F) -> F:
            if name in self.impls:
                raise ValueError(f"two implementations are named {name!r}")
            _checked(options.get("tolerance"))
            self.impls[name] = Impl(name, function, **options)
            return function

        return add

    def written_positions(self, reference: Function | None, function: Function | None = None) -> list[int]:
        return _positions("writes", self.writes, {"reference": reference, "implementation": function})

    def scratch_positions(self, impl: Impl, reference: Function | None, function: Function) -> list[int]:
        shared = _positions("scratch", self.scratch, {"reference": reference, "implementation": function})
        own = _positions("scratch", impl.scratch, {"implementation": function, "reference": reference})
        return shared + own

    def info(self) -> SuiteInfo:
        """Raises ValueError if a part is missing."""
        if self.make_inputs is None:
            raise ValueError("the suite has no @suite.inputs function")
        if not self.impls:
            raise ValueError("the suite has no @suite.impl function")
        for impl in self.impls.values():
            self._require_judge(impl)
        arguments = inspect.signature(self.make_inputs).parameters.values()
        return SuiteInfo(
            name=self.name,
            params=self.params,
            cpu_params=self.cpu_params,
            cases=self.cases,
            optional_params=[
                argument.name
                for argument in arguments
                if argument.default is not argument.empty and argument.name not in (*self._names, "device")
            ],
            impls=list(self.impls),
            default_impls=[impl.name for impl in self.impls.values() if impl.default],
        )

    @property
    def _case_names(self) -> list[str]:
        return list(dict.fromkeys(name for case in self.cases for name in case))

    @property
    def _names(self) -> list[str]:
        return [*self._case_names, *self.params]

    def _require_judge(self, impl: Impl) -> None:
        reference, check = impl.reference or self.default_reference, impl.check or self.default_check
        if not reference and (
            not check or {"want", "want_written"} & inspect.signature(check).parameters.keys()
        ):
            raise ValueError(f"the suite has no @suite.reference function to check {impl.name!r} against")
        if reference:
            self.written_positions(reference)
        if check and (hidden := set(self._names).intersection(CHECK_VALUES)):
            raise ValueError(f"a check could not tell the parameter {min(hidden)!r} from its own: rename it")
        offered = (*CHECK_VALUES, *self._names, "device")
        for name, argument in inspect.signature(check).parameters.items() if check else ():
            if name not in offered and argument.default is argument.empty and str(argument)[0] != "*":
                raise ValueError(f"the check takes {name!r}; it may take {', '.join(offered)}")


def takes(function: Function, *names: str) -> bool:
    """Whether it can be given one of these by name."""
    parameters = inspect.signature(function).parameters.values()
    return any(each.name in names or each.kind is each.VAR_KEYWORD for each in parameters)


def argument_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # PyTorch's own functions have no signature.
        return []
    return [
        each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


def _positions(option: str, entries: Positions, functions: Mapping[str, Function | None]) -> list[int]:
    """A name is looked up in each function in turn."""
    named = {role: argument_names(function) for role, function in functions.items() if function}

    def position(entry: str) -> int:
        for names in named.values():
            if entry in names:
                return names.index(entry)
        known = " and ".join(f"the {role} takes {', '.join(names)}" for role, names in named.items())
        raise ValueError(f"{option} names {entry!r}, but {known}")

    return [position(entry) if isinstance(entry, str) else entry for entry in _listed(entries)]


def _listed(entries: Positions) -> list[str | int]:
    return [entries] if isinstance(entries, str | int) else list(entries)


def call_with(function: Function, case: Mapping[str, object], device: object) -> Any:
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


def _cases(cases: Iterable[Mapping[str, Value]]) -> list[Case]:
    listed = list(cases)
    if not listed:
        raise ValueError("`cases` is empty")
    for case in listed:
        if not isinstance(case, Mapping) or not all(isinstance(value, Value) for value in case.values()):
            raise ValueError(f"a case is a dict of numbers, strings and booleans, not {case!r}")
        _grid({name: [value] for name, value in case.items()})
    return [dict(case) for case in listed]


def _checked(tolerance: Tolerance | None) -> Tolerance | None:
    values = tolerance.values() if isinstance(tolerance, Mapping) else tolerance
    for value in values if isinstance(values, Iterable) else [values]:
        if value is not None and not 0 <= value <= MAX_TOLERANCE:
            raise ValueError(f"tolerance {value} is not between 0 and {MAX_TOLERANCE}")
    return tolerance
