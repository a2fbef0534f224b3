"""The built-in kernels against their peers and the GPU's limits, through a running service.

kernelyard serve &
KERNELYARD_TOKEN=$(kernelyard token) python benchmarks/kernels.py [SECTION]...

peers      RMSNorm beside Triton, FlashInfer and a bare cast, without and with programmatic dependent launch
host       the host's time for a call
cliffs     the share of the copy bandwidth at other hidden sizes, with is_moe, and in each rmsnorm_quant form
compile    each form of rmsnorm_quant against torch.compile, which compiles 108 times
advantage  the scan against PufferLib's method and the memory's floor
peak       the probes against PyTorch's copy, fill and matrix products
"""

import argparse
import itertools
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from operator import sub, truediv
from pathlib import Path

from default_job import Times, median_times, ratios, timed

from kernelyard.client import Client
from kernelyard.report.blocks import Cell, Heading, Table
from kernelyard.report.markdown import as_markdown
from kernelyard.schema import Job, Request, Source, Timing
from kernelyard.settings import Settings

PEERS = ["triton", "flashinfer"]
HIDDEN_SIZES = [2880, 3584, 4096, 5120, 7168, 8192, 16384]
FORMS = {"scale": ["static", "token", "group"], "residual": [False, True]}
HOST_CALLS = 100


def bench(client: Client, **fields: object) -> Job:
    job, seconds = timed(client, "bench", Request.model_validate({"modes": ["cold"]} | fields))
    print(f"{job.request.suite}: {len(job.rows)} rows in {seconds:.1f} s", file=sys.stderr)
    return job


def show(job: Job, title: str, header: list[str], rows: list[list[str]]) -> None:
    assert job.device
    table = Table("", list(map(Cell, header)), [list(map(Cell, row)) for row in rows])
    print(as_markdown([Heading(f"{title}, on {job.device.name}"), table]), flush=True)


def show_times(job: Job, times: Times) -> None:
    rows = [[case, *(f"{us[case]:.2f}" for us in times.values())] for case in times["kernelyard"]]
    show(job, "Cold, in µs", ["case", *times], rows)


def peers(client: Client, names: list[str]) -> None:
    ours = ["kernelyard", *names]
    job = bench(client, impls=[*ours, "cast", *(f"{name}_pdl" for name in ours)])
    show_times(job, times := median_times([job]))
    pairs = [*((name, "kernelyard") for name in names), ("kernelyard", "cast")]
    pairs += [(f"{name}_pdl", "kernelyard_pdl") for name in names]
    rows = [ratios(times, *pair) for pair in pairs]
    show(job, "Ratios of cold times", ["ratio", "geometric mean", "least", "greatest"], rows)


def host(client: Client) -> None:
    source = Source(files={"host_time.py": Path(__file__).with_name("host_time.py").read_text()})
    params = {"calls": [HOST_CALLS], "repeat": list(range(9))}
    job = bench(client, suite="host_time.py", source=source, params=params, modes=["call"])
    us = defaultdict(list)
    for row in job.rows:
        us[row.impl].append(row.timings["call"].median_us / HOST_CALLS)

    def spread(figures: Iterable[float]) -> str:
        ordered = sorted(figures)
        return f"{statistics.median(ordered):.2f} ({ordered[0]:.2f} to {ordered[-1]:.2f})"

    # The host's speed drifts, so a figure is compared only with those of its own repeat.
    rows = [
        [impl, spread(each), spread(map(truediv, each, us["neg"])), spread(map(sub, each, us["torch_ops"]))]
        for impl, each in us.items()
    ]
    show(job, "Host time for a call", ["call", "µs", "over neg", "µs more than torch_ops"], rows)


def cliffs(client: Client) -> None:
    [copy] = bench(client, suite="peak", params={"probe": ["bandwidth"]}, impls=["torch"]).rows
    copy_gbps = copy.timings["cold"].gbps
    rows = []
    for suite, params in (
        ("rmsnorm", {"hidden": HIDDEN_SIZES, "is_moe": [False, True]}),
        ("rmsnorm_quant", {"hidden": [7168], **FORMS}),
    ):
        job = bench(client, suite=suite, params=params | {"batch": [8192]}, impls=["kernelyard"])
        for row in job.rows:
            cold = row.timings["cold"]
            case = " ".join(f"{name}={row.params[name]}" for name in params)
            figures = [f"{cold.median_us:.2f}", f"{cold.gbps:.0f}", f"{cold.gbps / copy_gbps:.1%}"]
            rows.append([suite, case, *figures])
    title = f"Batch 8192, cold, against a copy at {copy_gbps:.0f} GB/s"
    show(job, title, ["suite", "case", "µs", "GB/s", "share"], rows)


def against_compile(client: Client) -> None:
    summary = []
    for scale, residual in itertools.product(*FORMS.values()):
        params = {"scale": [scale], "residual": [residual]}
        job = bench(client, suite="rmsnorm_quant", params=params, impls=["kernelyard", "torch_compile"])
        times = median_times([job])
        ahead = sum(us < times["torch_compile"][case] for case, us in times["kernelyard"].items())
        figures = ratios(times, "torch_compile", "kernelyard")[1:]
        summary.append([scale + " + residual" * residual, f"{ahead} of {len(times['kernelyard'])}", *figures])
    header = ["form", "cases ahead", "geometric mean", "least", "greatest"]
    show(job, "torch.compile's cold time over rmsnorm_quant's", header, summary)


def advantage(client: Client) -> None:
    job = bench(client, suite="advantage")
    [peaks] = [gpu.peaks for gpu in client.gpus() if job.device and gpu.uuid == job.device.uuid]
    rows = []
    for shape, of_shape in itertools.groupby(job.rows, lambda row: str(row.params["shape"])):
        us = {row.impl: row.timings["cold"].median_us for row in of_shape}
        ours, theirs = us["kernelyard"], us["thread_per_row"]
        floor = 20 * math.prod(map(int, shape.split("x"))) / peaks["gbps"] / 1e3 + peaks["launch_us"]
        rows.append([shape, *(f"{x:.2f}" for x in (ours, theirs, theirs / ours, floor, ours / floor))])
    show(job, "Cold, in µs", ["shape", "kernelyard", "thread_per_row", "gain", "floor", "over floor"], rows)


def peak(client: Client) -> None:
    job = bench(client, suite="peak", impls=["kernelyard", "torch"])

    def rate(cold: Timing) -> str:
        if cold.tflops:
            return f"{cold.tflops:.0f} TFLOP/s"
        return f"{cold.gbps:.0f} GB/s" if cold.gbps else f"{cold.median_us:.2f} µs"

    rows = [
        [probe, *(rate(row.timings["cold"]) if row.timings else "-" for row in of_probe)]
        for probe, of_probe in itertools.groupby(job.rows, lambda row: str(row.params["probe"]))
    ]
    show(job, "Peaks", ["probe", "kernelyard", "torch"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all, if none is named")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    options, settings = parser.parse_args(), Settings()
    sections = {
        "peers": partial(peers, names=options.peers),
        "host": host,
        "cliffs": cliffs,
        "compile": against_compile,
        "advantage": advantage,
        "peak": peak,
    }
    if unknown := set(options.sections) - set(sections):
        parser.error(f"no section {min(unknown)!r}; valid: {', '.join(sections)}")
    with Client(settings.server or "http://127.0.0.1:8000", settings.token) as client:
        for name in options.sections or sections:
            sections[name](client)


if __name__ == "__main__":
    main()
