"""What a job is asked to do, and what a suite offers to choose from."""

import math
from collections.abc import Iterable
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

MAX_CASES = 2000
MAX_VALUE_LENGTH = 256
MAX_FILES, MAX_FILE_BYTES = 500, 256 << 20
"""What one job keeps, in all."""

Kind = Literal["bench", "test"]
Mode = Literal["cold", "hot", "call"]
Timer = Literal["graph", "profiler", "events", "wall"]
Sanitizer = Literal["memcheck", "racecheck", "initcheck", "synccheck"]
Format = Literal["json", "text", "md", "csv", "junit", "svg"]
Value = bool | int | float | str
Case = dict[str, Value]
Grid = dict[str, list[Value]]
Text = Annotated[str, StringConstraints(max_length=4096, pattern=r"^[^\x00]*$")]
Word = Annotated[str, StringConstraints(max_length=65_536, pattern=r"^[^\x00]*$")]
Name = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Variable = Annotated[str, StringConstraints(max_length=256, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
ListedCase = Annotated[dict[Name, Value], Field(max_length=32)]

MODES: tuple[Mode, ...] = ("cold", "hot", "call")
SANITIZERS: tuple[Sanitizer, ...] = ("memcheck", "racecheck", "initcheck", "synccheck")


NEWER = {"newer": True}
"""The context in which a client parses replies, which may come from a newer service."""


def _unless_newer(value: Any, parse: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    try:
        return parse(value)
    except ValidationError:
        if info.context == NEWER and isinstance(value, str):
            return value
        raise


_Choice = TypeVar("_Choice")
Growing = Annotated[_Choice, WrapValidator(_unless_newer)]
"""A closed set to a service. A client keeps a value that it does not know, as it is."""


def leaves_its_folder(path: str) -> bool:
    """On any system, so a backslash separates too."""
    return bool(PureWindowsPath(path).anchor) or ".." in PureWindowsPath(path).parts


def _limit_count(count: int) -> None:
    if count > MAX_CASES:
        raise ValueError(f"{count} cases is over the limit of {MAX_CASES}")


def _limit_lengths(pairs: Iterable[tuple[str, Value]]) -> None:
    for name, value in pairs:
        if len(str(value)) > MAX_VALUE_LENGTH:
            raise ValueError(f"a value of {name} is over the limit of {MAX_VALUE_LENGTH} characters")


class Model(BaseModel):
    """A result. It ignores unknown fields, so that a client can read a newer service."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Input(Model):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Source(Input):
    """Code to build and run: exactly one of `files`, `upload` and `git`."""

    files: dict[Name, str] | None = None
    """Text files, by their relative paths."""
    upload: Digest | None = None
    """The id that POST /sources gave."""
    git: Text | None = None
    """A repository's URL. Its submodules are fetched too."""
    ref: Name | None = None
    """With `git`: a branch, tag or commit. The default branch if absent."""
    env: dict[Variable, Text] = Field(default={}, max_length=256)
    """Variables for the build and the run."""
    requirements: list[Text] = Field(default=[], max_length=256)
    """Packages to install first, as pip names them."""
    build: Text | None = None
    """A shell command that builds the source, in place of its setup.py or pyproject.toml."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if sum(form is not None for form in (self.files, self.upload, self.git)) != 1:
            raise ValueError("give exactly one of files, upload and git")
        if self.ref is not None and self.git is None:
            raise ValueError("ref goes with git")
        return self


class Request(Input):
    """What to run. Every field is optional."""

    suite: Name = "rmsnorm"
    """A built-in suite, or the path inside the source of a .py file or of a problem's .json file."""
    params: dict[Name, Annotated[list[Value], Field(min_length=1)]] = Field(default={}, max_length=32)
    """Values that replace the suite's own, or that select from a list of cases which has the name."""
    cases: Annotated[list[ListedCase], Field(min_length=1, max_length=MAX_CASES)] | None = None
    """Replaces the suite's list of cases. Each is crossed with the other parameters."""
    impls: Annotated[list[Name], Field(min_length=1, max_length=64)] | None = None
    """The implementations to run. The suite's default ones if absent."""
    modes: list[Growing[Mode]] = Field(default=list(MODES), min_length=1)
    """The ways to time. A CPU has only `call`."""
    device: Name = "auto"
    """auto, cuda, rocm, cpu, an architecture such as sm_90 or gfx950, or a GPU's UUID."""
    gpus: int = Field(default=1, ge=1, le=1024)
    """For a `command` or `pytest`: how many GPUs it gets. They are of one node and one architecture."""
    source: Source | None = None
    """Your own code."""
    baseline: Source | None = None
    """The code to compare with."""
    max_slowdown: float = Field(default=0.03, ge=0, le=100)
    """A row fails the job if it is, with confidence, slower than the baseline by more than this share.

    Text such as "5%" is taken too.
    """
    allow_broken_baseline: bool = False
    """Pass without a comparison if the baseline cannot be built or run."""
    time_wrong: bool = False
    """For /bench only: time `wrong` rows too. They are not ranked or kept in history, and the job fails."""
    sustain_s: float = Field(default=0, ge=0, le=600)
    """For /bench only: keep each implementation running this long first, so that clocks are a long run's."""
    profile: bool = False
    """For /bench only: after timing, run the vendor's profiler on one call of each row."""
    sanitize: Annotated[list[Growing[Sanitizer]], Field(min_length=1, max_length=16)] | None = None
    """For /test only: run the suite, `pytest` or `command` under each of these tools of compute-sanitizer."""
    compile_for: Annotated[list[Name], Field(min_length=1, max_length=16)] | None = None
    """For /test only: compile the suite's kernels for these architectures, with no GPU, and run nothing."""
    pytest: Annotated[list[Text], Field(max_length=256)] | None = None
    """For /test only: run the source's tests with these arguments, in place of a suite."""
    command: Annotated[list[Word], Field(min_length=1, max_length=1024)] | None = None
    """For /test only: words to run at the built source's root, with no shell. An exit code of 0 passes."""
    collect: list[Name] = Field(default=[], max_length=64)
    """Glob patterns, relative to the source's root, of files to keep. A folder means all that is in it."""
    timeout_s: float = Field(default=900, gt=0, le=86_400)
    """The time for building and running. Waiting for a GPU does not count."""
    allow_busy: bool = False
    """Run on a GPU that others are using, and mark every report as shared."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Repeats the inputs of an earlier job. Random if absent."""
    priority: int = Field(default=0, ge=-1000, le=1000)
    """Higher goes first."""
    labels: dict[Name, Text] = Field(default={}, max_length=32)
    """Your own notes, such as the commit. Jobs can be listed by them."""

    @property
    def subject(self) -> str:
        """What reports and lists call the job."""
        return "command" if self.command else self.suite if self.pytest is None else "pytest"

    @field_validator("params", mode="before")
    @classmethod
    def _lone_values(cls, params: Any) -> Any:
        if not isinstance(params, dict):
            return params
        return {name: values if isinstance(values, list) else [values] for name, values in params.items()}

    @field_validator("params")
    @classmethod
    def _within_limits(cls, params: Grid) -> Grid:
        _limit_count(math.prod(map(len, params.values())))
        _limit_lengths((name, value) for name, values in params.items() for value in values)
        return params

    @field_validator("cases")
    @classmethod
    def _crossed_within_limits(cls, cases: list[Case] | None, info: ValidationInfo) -> list[Case] | None:
        params: Grid = info.data.get("params", {})
        _limit_lengths(pair for case in cases or () for pair in case.items())
        if cases and not any(params.keys() & case.keys() for case in cases):  # Else `params` selects.
            _limit_count(len(cases) * math.prod(map(len, params.values())))
        return cases

    @field_validator("max_slowdown", mode="before")
    @classmethod
    def _percentage(cls, share: Any) -> Any:
        if isinstance(share, str) and share.strip().endswith("%"):
            return f"{share.strip()[:-1].strip()}e-2"  # Dividing would make 0.7% 0.006999999999999999.
        return share

    @field_validator("collect")
    @classmethod
    def _inside_the_source(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            if leaves_its_folder(pattern.strip()):
                raise ValueError(f"{pattern!r} must be relative to the source's root, with no '..'")
            if any("**" in part and part != "**" for part in PureWindowsPath(pattern).parts):
                raise ValueError(f"in {pattern!r}, ** must stand alone between slashes, as in out/**/*.csv")
        return [PureWindowsPath(pattern.strip()).as_posix() for pattern in patterns]

    @field_validator("sanitize")
    @classmethod
    def _memcheck_first(cls, tools: list[str] | None) -> list[str] | None:
        """The others take every access to be in bounds."""
        return tools and [tool for tool in dict.fromkeys([*SANITIZERS, *tools]) if tool in tools]

    @field_validator("impls", "modes")
    @classmethod
    def _without_repeats(cls, names: list[str] | None) -> list[str] | None:
        return names and list(dict.fromkeys(names))


class SuiteInfo(Model):
    name: str
    description: str = ""
    params: Grid
    """The default cases."""
    cpu_params: Grid = {}
    """Values that replace those on a CPU."""
    cases: list[Case] = []
    """Values that go together. Each of these is crossed with `params`."""
    optional_params: list[str] = []
    """Parameters that the default cases leave at their defaults."""
    defaults: Case = {}
    """What a parameter is where a case leaves it out, if that is a number, a string or a boolean."""
    required_params: list[str] = []
    """Parameters without which the suite cannot make its inputs."""
    ranges: dict[str, tuple[int, int]] = {}
    """The least and greatest value of each whole-number parameter, where the suite states them."""
    choices: Grid = {}
    """The values that each other parameter may take, where the suite states them."""
    impls: list[str]
    default_impls: list[str]
