"""Requests and results, shared by the client, the service and the workers."""

import math
import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

MAX_CASES = 2000

Kind = Literal["bench", "test"]
Mode = Literal["cold", "hot", "call"]
Timer = Literal["graph", "profiler", "events", "wall"]
Format = Literal["json", "text", "md", "csv", "junit", "svg"]
Value = bool | int | float | str
Case = dict[str, Value]
Grid = dict[str, list[Value]]
Text = Annotated[str, StringConstraints(max_length=4096, pattern=r"^[^\x00]*$")]
Name = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
Variable = Annotated[str, StringConstraints(max_length=256, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

MODES: tuple[Mode, ...] = ("cold", "hot", "call")


class Model(BaseModel):
    """A result. It ignores unknown fields, so that a client can read a newer service."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Input(Model):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Source(Input):
    """Code to build and run: exactly one of `files`, `upload` and `git`."""

    files: dict[Name, str] | None = None
    """Text files, by their relative paths."""
    upload: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")] | None = None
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
    """A built-in suite, or a .py path inside the source."""
    params: dict[Name, Annotated[list[Value], Field(min_length=1)]] = Field(default={}, max_length=32)
    """Values that replace the suite's own. Every combination is a case."""
    impls: Annotated[list[Name], Field(min_length=1, max_length=64)] | None = None
    """The columns to run. The suite's default ones if absent."""
    modes: list[Mode] = Field(default=list(MODES), min_length=1)
    """The ways to time. A CPU has only `call`."""
    device: Name = "auto"
    """auto, cuda, rocm, cpu, an architecture such as sm_90 or gfx950, or a GPU's UUID."""
    source: Source | None = None
    """Your own code."""
    baseline: Source | None = None
    """The code to compare with."""
    max_slowdown: float = Field(default=0.03, ge=0, le=100)
    """A row fails the job if it is, with confidence, slower than the baseline by more than this share."""
    allow_broken_baseline: bool = False
    """Pass without a comparison if the baseline cannot be built or run."""
    time_wrong: bool = False
    """For /bench only: time `wrong` rows too. They are not ranked or kept in history, and the job fails."""
    pytest: Annotated[list[Text], Field(max_length=256)] | None = None
    """For /test only: run the source's tests with these arguments, in place of a suite."""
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

    @field_validator("params", mode="before")
    @classmethod
    def _lone_values(cls, params: Any) -> Any:
        if not isinstance(params, dict):
            return params
        return {name: values if isinstance(values, list) else [values] for name, values in params.items()}

    @field_validator("params")
    @classmethod
    def _within_limits(cls, params: Grid) -> Grid:
        if (count := math.prod(map(len, params.values()))) > MAX_CASES:
            raise ValueError(f"{count} cases is over the limit of {MAX_CASES}")
        for name, values in params.items():
            if any(len(str(value)) > 256 for value in values):
                raise ValueError(f"a value of {name} is over the limit of 256 characters")
        return params

    @field_validator("impls", "modes")
    @classmethod
    def _without_repeats(cls, names: list[str] | None) -> list[str] | None:
        return names and list(dict.fromkeys(names))


class State(StrEnum):
    QUEUED = "queued"
    BUILDING = "building"
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.BUILDING, State.RUNNING)


class ErrorKind(StrEnum):
    SOURCE = "source"
    BUILD = "build"
    SUITE = "suite"
    BASELINE = "baseline"
    CRASH = "crash"
    MEMORY = "memory"
    LOG = "log"
    TIMEOUT = "timeout"
    CHECK = "check"
    REGRESSION = "regression"
    EMPTY = "empty"
    BUSY = "busy"
    DEVICE = "device"
    SERVICE = "service"

    @property
    def state(self) -> State:
        """`failed` where the submitted code is at fault, `error` where a retry makes sense."""
        return State.ERROR if self in (ErrorKind.BUSY, ErrorKind.DEVICE, ErrorKind.SERVICE) else State.FAILED


class Error(Model):
    kind: ErrorKind | str = Field(union_mode="left_to_right")
    """A later version may add kinds. The job's `state` says who is at fault."""
    message: str


class Device(Model):
    uuid: str
    name: str
    vendor: str
    """cuda, rocm or cpu. A later version may add more."""
    arch: str
    index: int = 0
    """As the vendor's management tool numbers it."""
    driver: str | None = None
    memory_mib: int | None = None
    cache_mib: int | None = None
    """The last-level cache, where it is larger than the L2 that PyTorch reports."""
    theoretical_gbps: float | None = None
    """Memory clock times bus width."""
    render_node: str | None = None
    """An AMD GPU's file under /dev/dri."""
    peaks: dict[str, float] = {}
    """Measured once: memory in `gbps`, `launch_us`, and matrix TFLOP/s for `fp16`, `bf16` and `fp8`."""


class DeviceStatus(Device):
    idle: bool
    reason: str
    """Why it is, or is not, idle."""
    node: str | None = None
    """In a service's reply: the machine that has it."""


class Change(Model):
    ratio: float
    """The time over the baseline's: above 1 is slower."""
    low: float
    high: float
    verdict: Literal["slower", "faster", "same", "unsure"]
    baseline_us: float
    regression: bool = False
    """Whether this fails the job: slower by more than `max_slowdown`, allowing for the number of rows."""


class Timing(Model):
    median_us: float
    low_us: float
    """With `high_us`, the 95% interval."""
    high_us: float
    samples: int
    timer: Timer
    gbps: float | None = None
    tflops: float | None = None
    peak_share: float | None = None
    """Of the device's measured peak: memory's or the matrix units', whichever is nearer."""
    change: Change | None = None


class Row(Model):
    params: Case
    impl: str
    status: Literal["ok", "wrong", "raised", "skipped"]
    detail: str | None = None
    """Why the row is not `ok`."""
    timings: dict[Mode, Timing] = {}
    differs: str | None = None
    """How this column's work differs from the others', such as "bf16 out"."""
    warnings: list[str] = []
    versus: Literal["new", "lost"] | None = None
    """With a baseline: the row works only in the candidate, or only in the baseline."""

    @property
    def works(self) -> bool:
        """Whether its timings may be ranked and kept."""
        return self.status == "ok" and self.versus != "lost"


class TestResult(Model):
    __test__ = False  # Not a test class, whatever pytest makes of the name.

    id: str
    outcome: Literal["passed", "failed", "error", "skipped"]
    duration_s: float
    message: str | None = None


class Progress(Model):
    done: int
    total: int


def now() -> datetime:
    return datetime.now(UTC)


class Job(Model):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    kind: Kind
    state: State = State.QUEUED
    request: Request
    """As it was accepted. Replies leave out inline files' text and a URL's credentials."""
    waiting: str | None = None
    """Why a queued job has not started."""
    place: int | None = None
    """Its place among the jobs that wait for the same devices: 1 is next."""
    attempts: int = 0
    """How many times a service has started it."""
    progress: Progress | None = None
    """Cases finished."""
    error: Error | None = None
    warnings: list[str] = []
    """What a reader of the figures must know. Every report shows these."""
    device: Device | None = None
    environment: dict[str, Any] = {}
    """Driver, toolkit, torch, triton, image, clocks, source digest and seed."""
    rows: list[Row] = []
    tests: list[TestResult] = []
    created_at: datetime = Field(default_factory=now)
    started_at: datetime | None = None
    ended_at: datetime | None = None


class Point(Model):
    job: str
    created_at: datetime
    commit: str | None
    """The job's `commit` label, or else its source's commit."""
    modified: bool = False
    """The source had uncommitted changes."""
    median_us: float
    low_us: float
    high_us: float
    warnings: list[str]
    """The job's and the row's."""


class Trend(Model):
    """Figures that can be compared with each other."""

    device: str
    """The model's name."""
    mode: Mode
    timer: Timer
    paired: bool
    """Timed in turns with a baseline, which reads differently from timing alone."""
    impl: str
    differs: str | None
    points: list[Point]
    """Oldest first."""


class History(Model):
    suite: str
    cases: list[Case]
    """Those that match the query."""
    trends: list[Trend]
    """Empty unless exactly one case matches."""


class SuiteInfo(Model):
    name: str
    description: str = ""
    params: Grid
    """The default cases."""
    cpu_params: Grid = {}
    """Values that replace those on a CPU."""
    optional_params: list[str] = []
    """Parameters that the default cases leave at their defaults."""
    ranges: dict[str, tuple[int, int]] = {}
    """The least and greatest value of each whole-number parameter, where the suite states them."""
    choices: Grid = {}
    """The values that each other parameter may take, where the suite states them."""
    impls: list[str]
    default_impls: list[str]
