"""Profiles one call with NVIDIA's Nsight Compute."""

import csv
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind, KernelProfile, Profile
from kernelyard.worker.tools.launching import literal, locate, send_file, text_of
from kernelyard.worker.tools.profiling import MAX_LAUNCHES, RANGE, call_under, require_call

# The set `full` also has rooflines and samples over time, which take more passes.
SECTIONS = """
SpeedOfLight LaunchStats Occupancy SchedulerStats WarpStateStats SourceCounters
ComputeWorkloadAnalysis MemoryWorkloadAnalysis MemoryWorkloadAnalysis_Chart MemoryWorkloadAnalysis_Tables
"""
OPTIONS = [
    *("--config-file", "off"),  # Else a config.ncu-cfg in the source would add its own.
    *("--clock-control", "none"),
    *("--nvtx", "--nvtx-include", RANGE),
    *("--launch-count", str(MAX_LAUNCHES + 1)),  # One more shows that there are more.
    *("--import-source", "yes"),
    *(word for section in SECTIONS.split() for word in ("--section", section)),
]
PERCENTAGES = {
    "memory_share": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "dram_share": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "compute_share": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "achieved_occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
}
STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
MAIN_STALLS = 3
DENIED = (
    "the driver denies this user the GPU's counters (ERR_NVGPUCTRPERM). On the node, put "
    "`options nvidia NVreg_RestrictProfilingToAdminUsers=0` in a file in /etc/modprobe.d and reboot"
)


def profile(
    send_event: Callable[[object], None], row: dict[str, Any], stem: str, bandwidth_gbps: float | None
) -> Profile:
    """The job keeps the report, as `stem` plus its suffix."""
    ncu = locate("ncu")
    with tempfile.TemporaryDirectory() as directory:
        report, log = Path(directory, "call.ncu-rep"), Path(directory, "log")
        command = [ncu, *OPTIONS, "--export", literal(report), "--log-file", literal(log)]
        ending = call_under(command, Path(directory), row)
        print(said := text_of(log), end="")
        require_call("ncu", ending, complaint(said))
        if not report.exists():  # It writes none if the call launches no kernel.
            return Profile(kernels=[], files=[])
        kept = send_file(send_event, f"{stem}.ncu-rep", report)
        return Profile(kernels=read_report(ncu, report), files=[kept])


def complaint(log: str) -> str:
    if "ERR_NVGPUCTRPERM" in log:
        return DENIED
    return " ".join(dict.fromkeys(re.findall(r"^==ERROR== *(.+)", log, re.MULTILINE)))[:1000]


def read_report(ncu: str, report: Path) -> list[KernelProfile]:
    options = ["--config-file", "off", "--csv", "--page", "raw", "--print-units", "base"]
    done = subprocess.run(
        [ncu, "--import", report, *options],
        capture_output=True,
        env=os.environ | {"LC_ALL": "C"},  # It writes numbers as the locale does.
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode or not (kernels := read_table(done.stdout)):
        cause = complaint(done.stdout + done.stderr) or f"status {done.returncode}, and no kernel"
        raise JobStopped(ErrorKind.SERVICE, f"ncu cannot read its own report: {cause}")
    return kernels


def read_table(text: str) -> list[KernelProfile]:
    """The raw page has a line of names, a line of units, and a line for each launch."""
    lines = [line for line in text.splitlines() if line.startswith('"')]
    return [_kernel(launch) for launch in csv.DictReader(lines) if launch.get("Kernel Name")]


def _kernel(launch: dict[str, str]) -> KernelProfile:
    def figure(metric: str, divisor: int = 1) -> float | None:
        try:
            value = float(launch[metric].replace(",", ""))
        except (KeyError, ValueError):
            return None
        return round(value / divisor, 4) if math.isfinite(value) else None

    # Each is the cycles that a warp spends in one state for each instruction that it issues.
    cycles = {found[1]: figure(metric) or 0 for metric in launch if (found := STALL.fullmatch(metric))}
    total = sum(cycles.values())
    waits = sorted(
        (state for state in cycles if state != "selected" and cycles[state]), key=cycles.__getitem__
    )
    return KernelProfile(
        name=launch["Kernel Name"],
        duration_us=figure("gpu__time_duration.sum", 1000),
        stalls={state: round(cycles[state] / total, 3) for state in waits[::-1][:MAIN_STALLS]},
        **{field: figure(metric, 100) for field, metric in PERCENTAGES.items()},
    )
