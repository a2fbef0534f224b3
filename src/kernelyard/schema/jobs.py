"""A job, with the device that it ran on and its results."""

import uuid
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from kernelyard.schema.facts import KernelFacts
from kernelyard.schema.requests import (
    Case,
    Digest,
    Growing,
    Kind,
    Mode,
    Model,
    Request,
    Timer,
    leaves_its_folder,
)
from kernelyard.schema.tools import Finding, Profile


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
        return getattr(self, "_ended", self not in (State.QUEUED, State.BUILDING, State.RUNNING))

    @classmethod
    def unknown(cls, name: str, ended: bool) -> Self:
        """A newer service's state, which acts like the others but is not one of them."""
        state = str.__new__(cls, name)
        vars(state).update(_name_=name.upper(), _value_=name, _ended=ended)
        return state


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
    COMMAND = "command"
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
    set_aside: str | None = None
    """Why its node cannot run jobs, such as a full disk. The node gets none until that is over."""


class Change(Model):
    ratio: float
    """The time over the baseline's: above 1 is slower."""
    low: float
    high: float
    verdict: Growing[Literal["slower", "faster", "same", "unsure"]]
    baseline_us: float
    regression: bool = False
    """Whether this fails the job: slower by more than `max_slowdown`, allowing for the number of rows."""
    smallest_caught: float | None = None
    """The least slowdown that would have failed this row, given its noise. Null if the mode cannot fail."""


class Timing(Model):
    median_us: float
    low_us: float
    """With `high_us`, the 95% interval."""
    high_us: float
    samples: int
    timer: Growing[Timer]
    gbps: float | None = None
    tflops: float | None = None
    peak_share: float | None = None
    """Of the device's measured peak: memory's or the matrix units', whichever is nearer."""
    change: Change | None = None
    rank: int | None = None
    """Its place among the case's times for the same work and timer. All that tie for fastest have 1."""


class Row(Model):
    params: Case
    impl: str
    status: Growing[Literal["ok", "wrong", "raised", "skipped"]]
    detail: str | None = None
    """Why the row is not `ok`."""
    timings: dict[Growing[Mode], Timing] = {}
    differs: str | None = None
    """How this implementation's work differs from the others', such as "bf16 out"."""
    warnings: list[str] = []
    versus: Growing[Literal["new", "lost"]] | None = None
    """With a baseline: the row works only in the candidate, or only in the baseline."""
    kernels: list[KernelFacts] | None = None
    """What one call launches on a GPU."""
    peak_memory_bytes: int | None = None
    """The most that one call holds in PyTorch's allocator, with its results."""
    choice: str | None = None
    """What tuning chose, such as "BLOCK=128, num_warps=8"."""
    baseline_kernels: list[KernelFacts] | None = None
    baseline_peak_memory_bytes: int | None = None
    baseline_choice: str | None = None
    kernel_changes: list[str] = []
    """What changed, in a row that is slower, faster or only compiled: "occupancy 75% → 25%", for example."""
    profile: Profile | None = None
    findings: list[Finding] = []
    """What the sanitizer found, which makes the row `wrong`."""

    @property
    def works(self) -> bool:
        """Whether its timings may be ranked and kept."""
        return self.status == "ok" and self.versus != "lost"


class TestResult(Model):
    __test__ = False  # Not a test class, whatever pytest makes of the name.

    id: str
    outcome: Growing[Literal["passed", "failed", "error", "skipped"]]
    duration_s: float
    message: str | None = None


class JobFile(Model):
    name: str
    """Its path in the source. GET /jobs/{id}/files/{name} gives it."""
    bytes: int
    sha256: Digest

    @field_validator("name")
    @classmethod
    def _safe_to_save(cls, name: str) -> str:
        if leaves_its_folder(name):
            raise ValueError("a name must be a relative path on any system")
        return name


class Progress(Model):
    done: int
    total: int


def now() -> datetime:
    return datetime.now(UTC)


class Job(Model):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    kind: Growing[Kind]
    state: Growing[State] = State.QUEUED
    request: Request
    """As it was accepted. Replies leave out inline files' text and a URL's credentials."""
    sender: str | None = None
    """The name of the token that submitted it to a service: `owner` for the service's own token."""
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
    devices: list[Device] = []
    """With `gpus` above 1: all of them, in the order in which the job saw them. The first is `device`."""
    environment: dict[str, Any] = {}
    """Driver, toolkit, torch, triton, image, clocks, source digest and seed."""
    rows: list[Row] = []
    tests: list[TestResult] = []
    exit_code: int | None = None
    """Of a `command`. As in a shell, a signal gives 128 plus its number."""
    findings: list[Finding] = []
    """What the sanitizer found in a `command` or in `pytest`. A suite's rows have their own."""
    files: list[JobFile] = []
    files_pruned: bool = False
    """The service has deleted them, to stay within its budget."""
    created_at: datetime = Field(default_factory=now)
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @model_validator(mode="after")
    def _name_the_state(self) -> Self:
        if not isinstance(self.state, State):
            self.state = State.unknown(self.state, ended=self.ended_at is not None)
        return self
