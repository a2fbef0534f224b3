"""The default job through a running service: how long it takes, how it ranks, and how well it repeats.

kernelyard serve &
KERNELYARD_TOKEN=$(kernelyard token) python benchmarks/default_job.py
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, product

from kernelyard.client import Client
from kernelyard.report import render
from kernelyard.schema import MODES, Job, Kind, Mode, Request
from kernelyard.settings import Settings

ONE_CASE = Request(params={"hidden": [4096], "batch": [256]}, impls=["kernelyard"], modes=["cold"])

Times = dict[str, dict[str, float]]


def timed(client: Client, kind: Kind, request: Request, may_regress: bool = False) -> tuple[Job, float]:
    start = time.perf_counter()
    job = client.submit(kind, request)
    while not job.state.ended:
        job = client.job(job.id, wait=60)
    if job.state != "passed" and not (may_regress and job.error and job.error.kind == "regression"):
        raise SystemExit(render(job, "text"))
    return job, time.perf_counter() - start


def summary(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s, of {len(seconds)}"


def times_in(mode: Mode, jobs: list[Job]) -> dict[str, dict[str, list[float]]]:
    """By implementation, then by case: one figure for each job."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in (row for job in jobs for row in job.rows if mode in row.timings):
        times[row.impl]["{hidden}×{batch}".format_map(row.params)].append(row.timings[mode].median_us)
    return times


def median_times(jobs: list[Job], mode: Mode = "cold") -> Times:
    return {
        impl: {case: statistics.median(us) for case, us in cases.items()}
        for impl, cases in times_in(mode, jobs).items()
    }


def extremes(each: dict[str, float]) -> list[str]:
    return [f"{each[case]:.3f} at {case}" for case in (pick(each, key=each.get) for pick in (min, max))]


def ratios(times: Times, over: str, under: str) -> list[str]:
    """Their geometric mean, the least and the greatest."""
    each = {case: us / times[under][case] for case, us in times[over].items()}
    return [f"{over} / {under}", f"{statistics.geometric_mean(each.values()):.3f}", *extremes(each)]


def report_speed(times: Times) -> None:
    for peer in sorted(times.keys() - {"kernelyard"}):
        print("{}: geometric mean {}, least {}, greatest {}".format(*ratios(times, peer, "kernelyard")))


def report_repeats(times: dict[str, dict[str, list[float]]]) -> None:
    for name, long in (("above 10 µs", True), ("up to 10 µs", False)):
        spreads = [
            (max(us) / min(us) - 1, f"{impl} {case}")
            for impl, cases in times.items()
            for case, us in cases.items()
            if (statistics.median(us) > 10) == long
        ]
        worst = ", ".join(f"{spread:.2%} ({row})" for spread, row in sorted(spreads, reverse=True)[:3])
        print(f"greatest over least, {len(spreads)} cold figures {name}: worst {worst}")


def by_row(times: Times) -> dict[str, float]:
    return {f"{impl} {case}": us for impl, cases in times.items() for case, us in cases.items()}


def row_ratios(over: dict[str, float], under: dict[str, float]) -> dict[str, float]:
    return {row: us / under[row] for row, us in over.items() if row in under}


def count_agreeing(each: dict[str, float]) -> int:
    return sum(abs(ratio - 1) <= 0.01 for ratio in each.values())


def agreeing_rows(mode: Mode, pairs: Iterable[tuple[Job, Job]]) -> str:
    """How many rows two single jobs have within 1% of each other, on average."""
    times = ([by_row(median_times([job], mode)) for job in pair] for pair in pairs)
    counts = [count_agreeing(row_ratios(one, other)) for one, other in times]
    return f"{statistics.mean(counts):.1f}" if counts else "unknown"


def report_agreement(ours: list[Job], theirs: list[Job]) -> None:
    """For each mode, the ratios of each row's median over the repeats."""
    for mode in MODES:
        our_us, their_us = by_row(median_times(ours, mode)), by_row(median_times(theirs, mode))
        for row in sorted(our_us.keys() ^ their_us.keys()):
            print(f"only one service timed {row} in {mode}")
        if each := row_ratios(our_us, their_us):
            agree = f"{count_agreeing(each)} of {len(each)} within 1%"
            mean = statistics.geometric_mean(each.values())
            print(f"{mode}, over the other service's: {agree}, geometric mean {mean:.3f}")
            print("  least {}, greatest {}".format(*extremes(each)))
            across = agreeing_rows(mode, product(ours, theirs))
            alone = agreeing_rows(mode, combinations(theirs, 2))
            print(f"  within 1% in two single jobs: {across} across services, {alone} on the other alone")


def run_beside(client: Client, other: Client, repeats: int) -> None:
    """In turns, so that a GPU that warms up favours neither."""
    for each in (client, other):
        timed(each, "bench", Request())  # Compiles, and measures the peaks.
    turns = [[timed(each, "bench", Request()) for each in (client, other)] for _ in range(repeats)]
    sides = list(zip(*turns, strict=True))
    for name, runs in zip(("default job", "on the other service"), sides, strict=True):
        print(f"{name}: {summary([seconds for _, seconds in runs])}")
    report_agreement(*([job for job, _ in runs] for runs in sides))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=10, help="of the default job")
    parser.add_argument(
        "--beside", metavar="URL", help="only compare with this service, which has the same token"
    )
    options, settings = parser.parse_args(), Settings()
    with Client(settings.server or "http://127.0.0.1:8000", settings.token) as client:
        if options.beside:
            with Client(options.beside, settings.token) as other:
                return run_beside(client, other, options.repeats)
        timed(client, "test", Request())  # Fills the compile caches.
        jobs, seconds = zip(*(timed(client, "bench", Request()) for _ in range(options.repeats)), strict=True)
        print(render(jobs[-1], "md"))
        print(f"default job: {summary(list(seconds))}")
        report_speed(median_times(list(jobs)))
        report_repeats(times_in("cold", list(jobs)))
        for kind, count in (("bench", 5), ("test", 30)):
            quick = [timed(client, kind, ONE_CASE)[1] for _ in range(count)]
            print(f"one-case {kind}: {summary(quick)}")


if __name__ == "__main__":
    main()
