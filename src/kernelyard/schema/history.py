"""One case's timings across jobs."""

from datetime import datetime

from kernelyard.schema.requests import Case, Growing, Mode, Model, Timer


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
    mode: Growing[Mode]
    timer: Growing[Timer]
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
