"""What the charts show: a job's latency against size, and a case's latency across jobs."""

from collections import defaultdict

from kernelyard.report.drawing import MAX_TICKS, TICK_LENGTH, Curve, Mark, Panel, Scale, draw
from kernelyard.report.history import commit_name, comparable, identity, timeline, title, trend_name
from kernelyard.report.tables import TIMERS, Line, Tables, case_of
from kernelyard.report.wording import case_name, cautions, headline
from kernelyard.schema import Case, History, Job, Mode, Trend


def job_chart(job: Job, mode: Mode | None) -> str:
    tables = Tables(job)
    mode = mode or next(iter(tables.modes), None)
    if mode is None or mode not in tables.modes:
        return draw(headline(job), [*cautions(job), f"No {f'{mode} ' if mode else ''}timings."], [])
    panels = [_sizes(name, list(lines.values()), tables, mode) for name, lines in tables.blocks.items()]
    return draw(headline(job), [*cautions(job), f"{mode}: median µs, with 95% intervals"], panels)


def history_chart(history: History) -> str:
    panels = [_jobs(name, trends) for name, trends in comparable(history).items()]
    return draw(title(history), ["median µs, with 95% intervals" if panels else "No timings."], panels)


def _sizes(name: str, lines: list[Line], tables: Tables, mode: Mode) -> Panel:
    scale, ticks = _axis(list(map(case_of, lines)), tables.line_names)
    curves: dict[Curve, list[Mark]] = defaultdict(list)
    for (x, _), line in zip(ticks, lines, strict=True):
        for impl, row in line.items():
            if not (row.works and (timing := row.timings.get(mode))):
                continue
            timer = None if timing.timer == tables.usual_timer(mode) else f"by {TIMERS[timing.timer]}"
            unlike = ", ".join(filter(None, [row.differs, timer]))
            label = f"{impl} ({unlike})" if unlike else impl
            curve = Curve(label, impl, "unlike" if unlike else "plain")
            curves[curve].append(Mark(x, timing.median_us, timing.low_us, timing.high_us))
            if timing.change:
                baseline = Curve(f"{label}, baseline", impl, "baseline")
                curves[baseline].append(Mark(x, timing.change.baseline_us))
        best = tables.best(line, mode)
        if best and best.peak_share:
            curves[Curve("measured ceiling", "", "ceiling")].append(Mark(x, best.median_us * best.peak_share))
    return Panel(name, ", ".join(tables.line_names), scale, dict(ticks), curves)


def _axis(cases: list[Case], names: list[str]) -> tuple[Scale, list[tuple[float, str]]]:
    """Each case's place and label."""
    if len(names) <= 1:
        values = [case.get(names[0], "-") if names else "" for case in cases]
        sizes = [value for value in values if not isinstance(value, bool | str) and 0 < value < 1e30]
        if len(sizes) == len(values):
            return "sizes", [(size, str(size)) for size in sizes]
        if len(values) <= MAX_TICKS and all(len(str(value)) <= TICK_LENGTH for value in values):
            return "names", list(enumerate(map(str, values)))
    labels = (case_name({name: case[name] for name in names if name in case}) or "-" for case in cases)
    return "list", list(enumerate(labels))


def _jobs(name: str, trends: list[Trend]) -> Panel:
    jobs = timeline(trends)
    places = {identity(point): x for x, point in enumerate(jobs)}
    curves: dict[Curve, list[Mark]] = {
        Curve(trend_name(trend), trend.impl, "unlike" if trend.differs else "plain"): [
            Mark(places[identity(point)], point.median_us, point.low_us, point.high_us)
            for point in trend.points
        ]
        for trend in trends
    }
    ticks = [commit_name(point, 7) or f"{point.created_at:%m-%d %H:%M}" for point in jobs]
    for trend in trends:
        for step in trend.steps:
            if x := places.get(identity(step)):
                marks = curves.setdefault(Curve("step", "", "step"), [])
                marks.append(Mark(x - 0.5, (step.before_us + step.after_us) / 2))
    return Panel(name, "commits, oldest first", "jobs", dict(enumerate(ticks)), curves)
