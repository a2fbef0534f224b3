"""One case's timings across jobs."""

from datetime import datetime

from kernelyard.schema.requests import Case, Growing, Mode, Model, Timer


class Point(Model):
    """One commit. A job with no commit, or with uncommitted changes, is a point of its own."""

    job: str
    """The newest of `jobs`."""
    jobs: list[str] = []
    """Those that ran the commit, oldest first."""
    created_at: datetime
    """Of the commit's first job, so that running an old commit again does not move it."""
    commit: str | None
    """The job's `commit` label, or else its source's commit."""
    modified: bool = False
    """The source had uncommitted changes."""
    median_us: float
    """The median over `jobs`."""
    low_us: float
    """With `high_us`, it spans their intervals."""
    high_us: float
    warnings: list[str]
    """The jobs' and the rows'."""


class Step(Model):
    """A lasting change in a trend's time."""

    commit: str | None
    """The first at the new level."""
    modified: bool = False
    job: str
    previous_commit: str | None
    """The last at the old level. Commits between the two were not timed."""
    previous_job: str
    before_us: float
    """The median of the old level."""
    after_us: float
    ratio: float
    """The new level over the old: above 1 is slower."""
    changes: list[str]
    """How the two jobs differ in their kernels' facts and their environment."""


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
    branch: str | None = None
    """The jobs' `branch` label, or else their git source's `ref`."""
    points: list[Point]
    """Oldest first."""
    steps: list[Step] = []
    """Oldest first. They are looked for further back than `points` may reach."""


class History(Model):
    suite: str
    cases: list[Case]
    """Those that match the query."""
    trends: list[Trend]
    """Empty unless exactly one case matches."""
    branches: list[str] = []
    """Those of the case's recent jobs, of which `trends` has the first few. An unknown branch is empty."""
