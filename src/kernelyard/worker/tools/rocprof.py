"""Profiles one call with AMD's rocprofv3."""

import csv
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind, KernelProfile, Profile
from kernelyard.worker.tools.launching import locate, send_file, text_of
from kernelyard.worker.tools.profiling import MAX_LAUNCHES, RANGE, call_under, require_call

# The L2 cache has too few counters to count reads and writes together, so the process runs twice.
PASSES = {
    "reads": ["FETCH_SIZE", "OccupancyPercent", "VALUBusy", "MemUnitStalled"],
    "writes": ["WRITE_SIZE"],
}
TABLES = ("marker_api_trace", "kernel_trace", "counter_collection")


@dataclass
class Launch:
    name: str
    duration_ns: int
    counters: dict[str, float] = field(default_factory=dict)


def profile(
    send_event: Callable[[object], None], row: dict[str, Any], stem: str, bandwidth_gbps: float | None
) -> Profile:
    """The job keeps the tables, in the folder `stem`."""
    rocprof, passes, files = locate("rocprofv3"), [], []
    for name, counters in PASSES.items():
        with tempfile.TemporaryDirectory() as directory:
            options = ["--kernel-trace", "--marker-trace", "--pmc", *counters, "--output-format", "csv"]
            command = [rocprof, *options, "-d", directory, "-o", "call", "--"]
            require_call("rocprofv3", call_under(command, Path(directory), row))
            # Some versions put them in a folder for the pass.
            tables = {table: path for table in TABLES for path in Path(directory).rglob(f"*{table}.csv")}
            files += [send_file(send_event, f"{stem}/{name}-{each}.csv", tables[each]) for each in tables]
            passes.append(read_launches({table: text_of(path) for table, path in tables.items()}))
    reads, writes = passes
    return Profile(kernels=combine(reads, writes, bandwidth_gbps)[: MAX_LAUNCHES + 1], files=files)


def read_launches(tables: dict[str, str]) -> list[Launch]:
    """Those that ran inside the range, which opens and closes with the GPU at rest."""
    markers, trace, counts = (list(csv.DictReader(tables.get(name, "").splitlines())) for name in TABLES)
    spans = [_span(marker) for marker in markers if marker["Function"] == RANGE]
    if not spans:
        advice = "PyTorch must be built with ROCTx, for the same ROCm as rocprofv3"
        raise JobStopped(ErrorKind.SERVICE, f"rocprofv3 did not see the call's ROCTx range: {advice}")
    launches = {
        entry["Dispatch_Id"]: Launch(entry["Kernel_Name"], len(_span(entry)))
        for entry in sorted(trace, key=lambda entry: _span(entry).start)
        if _span(entry).start in spans[0]
    }
    for count in counts:
        if (launch := launches.get(count["Dispatch_Id"])) and math.isfinite(float(count["Counter_Value"])):
            launch.counters[count["Counter_Name"]] = float(count["Counter_Value"])
    if launches and not any(launch.counters for launch in launches.values()):
        advice = "`rocprofv3 --list-avail` shows this GPU's, and the job's log may give the cause"
        raise JobStopped(ErrorKind.SERVICE, f"rocprofv3 could read no counter: {advice}")
    return list(launches.values())


def combine(reads: list[Launch], writes: list[Launch], bandwidth_gbps: float | None) -> list[KernelProfile]:
    if [launch.name for launch in reads] == [launch.name for launch in writes]:
        for first, second in zip(reads, writes, strict=True):
            first.counters |= second.counters
    return [_kernel(launch, bandwidth_gbps) for launch in reads]


def _kernel(launch: Launch, bandwidth_gbps: float | None) -> KernelProfile:
    counters, dram_share = launch.counters, None
    if bandwidth_gbps and launch.duration_ns and {"FETCH_SIZE", "WRITE_SIZE"} <= counters.keys():
        moved_bytes = 1024 * (counters["FETCH_SIZE"] + counters["WRITE_SIZE"])
        dram_share = round(moved_bytes / launch.duration_ns / bandwidth_gbps, 4)
    shares = {name: round(percent / 100, 4) for name, percent in counters.items()}
    return KernelProfile(
        name=launch.name,
        duration_us=launch.duration_ns / 1000,
        dram_share=dram_share,
        compute_share=shares.get("VALUBusy"),
        achieved_occupancy=shares.get("OccupancyPercent"),
        stalls={name: share for name, share in shares.items() if name == "MemUnitStalled"},
    )


def _span(entry: dict[str, str]) -> range:
    return range(int(entry["Start_Timestamp"]), int(entry["End_Timestamp"]))
