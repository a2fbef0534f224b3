"""The default job through a running service: how long it takes, how it ranks, and how well it repeats.

kernelyard serve &
KERNELYARD_TOKEN=$(kernelyard token) python benchmarks/default_job.py
"""

import argparse
import statistics
import time
from collections import defaultdict

from kernelyard.client import Client
from kernelyard.report import render
from kernelyard.schema import Job, Kind, Request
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


def cold_times(jobs: list[Job]) -> dict[str, dict[str, list[float]]]:
    """By implementation, then by case: one figure for each job."""
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in (row for job in jobs for row in job.rows if "cold" in row.timings):
        times[row.impl]["{hidden}×{batch}".format_map(row.params)].append(row.timings["cold"].median_us)
    return times


def median_times(jobs: list[Job]) -> Times:
    return {
        impl: {case: statistics.median(us) for case, us in cases.items()}
        for impl, cases in cold_times(jobs).items()
    }


def ratios(times: Times, over: str, under: str) -> list[str]:
    """Their geometric mean, the least and the greatest."""
    each = {case: us / times[under][case] for case, us in times[over].items()}
    ends = [f"{each[case]:.3f} at {case}" for case in (pick(each, key=each.get) for pick in (min, max))]
    return [f"{over} / {under}", f"{statistics.geometric_mean(each.values()):.3f}", *ends]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=10, help="of the default job")
    options, settings = parser.parse_args(), Settings()
    with Client(settings.server or "http://127.0.0.1:8000", settings.token) as client:
        timed(client, "test", Request())  # Fills the compile caches.
        jobs, seconds = zip(*(timed(client, "bench", Request()) for _ in range(options.repeats)), strict=True)
        print(render(jobs[-1], "md"))
        print(f"default job: {summary(list(seconds))}")
        report_speed(median_times(list(jobs)))
        report_repeats(cold_times(list(jobs)))
        for kind, count in (("bench", 5), ("test", 30)):
            quick = [timed(client, kind, ONE_CASE)[1] for _ in range(count)]
            print(f"one-case {kind}: {summary(quick)}")


if __name__ == "__main__":
    main()
