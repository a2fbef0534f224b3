"""What the charts show: a job's latency against size, and a case's latency across jobs."""

from collections import defaultdict

from kernelyard.report.drawing import Curve, Mark, Panel, draw
from kernelyard.report.history import commit_name, comparable, timeline, title, trend_name
from kernelyard.report.tables import TIMERS, Line, Tables, case_of
from kernelyard.report.wording import cautions, headline
from kernelyard.schema import History, Job, Mode, Trend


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
    values = [case_of(line).get(tables.axis, "") for line in lines]
    sizes = [value for value in values if not isinstance(value, bool | str) and 0 < value < 1e30]
    numeric = len(sizes) == len(values)
    places = sizes if numeric else range(len(values))
    curves: dict[Curve, list[Mark]] = defaultdict(list)
    for x, line in zip(places, lines, strict=True):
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
    ticks = dict(zip(places, map(str, values), strict=True))
    return Panel(name, tables.axis, "sizes" if numeric else "names", ticks, curves)


def _jobs(name: str, trends: list[Trend]) -> Panel:
    jobs = timeline(trends)
    places = {point.job: x for x, point in enumerate(jobs)}
    curves = {
        Curve(trend_name(trend), trend.impl, "unlike" if trend.differs else "plain"): [
            Mark(places[point.job], point.median_us, point.low_us, point.high_us) for point in trend.points
        ]
        for trend in trends
    }
    ticks = [commit_name(point, 7) or f"{point.created_at:%m-%d %H:%M}" for point in jobs]
    return Panel(name, "jobs, oldest first", "jobs", dict(enumerate(ticks)), curves)
