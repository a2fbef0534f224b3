"""Which of a case's implementations is fastest, for the tables and for JSON alike."""

from collections import Counter, defaultdict
from collections.abc import Collection

from kernelyard.schema import Job, Mode, Row, Timer, Timing
from kernelyard.timing.samples import repeatability


def usual_timer(job: Job, mode: Mode) -> Timer:
    return "wall" if job.device and job.device.vendor == "cpu" else "events" if mode == "call" else "graph"


def ranks(rows: Collection[Row], mode: Mode, usual: Timer) -> dict[str, int]:
    """Of those that can be ranked, fastest first: the same work, by one timer. A tie for fastest shares 1."""
    timings = {
        row.impl: row.timings[mode]
        for row in rows
        if row.works and row.differs is None and mode in row.timings
    }
    counts = Counter(timing.timer for timing in timings.values())
    timer = max(counts, key=lambda timer: (counts[timer], timer == usual), default=None)
    rivals = [impl for impl, timing in timings.items() if timing.timer == timer]
    rivals.sort(key=lambda impl: timings[impl].median_us)
    return {
        impl: 1 if _ties(timings[impl], timings[rivals[0]], mode) else place
        for place, impl in enumerate(rivals, 1)
    }


def _ties(timing: Timing, fastest: Timing, mode: Mode) -> bool:
    """One noisy round can widen an interval over a time that is plainly another, so the two must be close."""
    close = timing.median_us <= fastest.median_us * (1 + repeatability(mode, timing.timer))
    return close and timing.low_us <= fastest.high_us


def add_ranks(job: Job) -> None:
    """For a job that has ended. They follow from its times, so a job of an older release gets them too."""
    cases = defaultdict(list)
    for row in job.rows:
        cases[frozenset(row.params.items())].append(row)
    for rows in cases.values():
        for mode in {mode for row in rows for mode in row.timings}:
            places = ranks(rows, mode, usual_timer(job, mode))
            for row in rows:
                if row.impl in places:
                    row.timings[mode].rank = places[row.impl]
