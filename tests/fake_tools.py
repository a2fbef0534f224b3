"""Stand-ins for ncu, rocprofv3 and compute-sanitizer. They need only the standard library.

Each starts its target as the real one does, and puts hooks into it where the real one injects a
library. Code under test says what a GPU would have done by calling `launch` or `fault` of `HOOKS`.
A file named `trouble` in the source says what the tool pretends to have.
"""

import csv
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HOOKS = """
import json, os

def _note(*entry):
    if "FAKE_TRACE" in os.environ:
        with open(os.environ["FAKE_TRACE"], "a") as trace:
            print(json.dumps(entry), file=trace)

def launch(name):
    _note("launch", name)

def fault(tool, kernel, line, count=1):
    if os.environ.get("FAKE_TOOL") == tool and os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        with open(os.environ["FAKE_FAULTS"], "a") as log:
            log.write(count * f"========= Bad access\\n=========     at {kernel}()+0x10 in {line}\\n")
"""
NVTX = """
import torch
torch.cuda.nvtx.range_start = lambda name: _note("start", name)
torch.cuda.nvtx.range_end = lambda _: _note("end", None)
"""
NCU_METRICS = {
    "gpu__time_duration.sum": ("ns", "31,872"),
    "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": ("%", "62.50"),
    "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed": ("%", "50"),
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": ("%", "25"),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("%", "75"),
} | {
    f"smsp__average_warps_issue_stalled_{state}_per_issue_active.ratio": ("inst", cycles)
    for state, cycles in {
        "barrier": 0.75,
        "drain": 0.25,
        "long_scoreboard": 6,
        "selected": 1,
        "wait": 2,
    }.items()
}
COUNTERS = {"FETCH_SIZE": 2000, "WRITE_SIZE": 1000, "OccupancyPercent": 50, "VALUBusy": 25}
COUNTERS["MemUnitStalled"] = 12.5


def install(folder):
    folder.mkdir(exist_ok=True)
    for name in ("ncu", "rocprofv3", "compute-sanitizer"):
        (folder / name).write_text(f"#!/usr/bin/env python3\n{Path(__file__).read_text()}")
        (folder / name).chmod(0o755)


def table(*lines, quoting=csv.QUOTE_NONNUMERIC):
    csv.writer(text := io.StringIO(), quoting=quoting, lineterminator="\n").writerows(lines)
    return text.getvalue()


def ncu_table(names):
    units, values = zip(*NCU_METRICS.values(), strict=True)
    launches = ([number, name, *values] for number, name in enumerate(names))
    return table(["ID", "Kernel Name", *NCU_METRICS], ["", "", *units], *launches, quoting=csv.QUOTE_ALL)


def rocprof_tables(before, inside, counters, label="kernelyard_call"):
    """Each kernel takes 1 µs, and they are 10 µs apart."""
    span = ["Start_Timestamp", "End_Timestamp"]
    launches = list(enumerate([*before, *inside], 1))
    opened, closed = 10_000 * len(before) + 5000, 10_000 * len(launches) + 5000
    return {
        "marker_api_trace": table(["Domain", "Function", *span], ["MARKER_CORE_API", label, opened, closed]),
        "kernel_trace": table(
            ["Kind", "Dispatch_Id", "Kernel_Name", *span],
            *(["KERNEL_DISPATCH", n, name, 10_000 * n, 10_000 * n + 1000] for n, name in launches[::-1]),
        ),
        "counter_collection": table(
            ["Dispatch_Id", "Agent_Id", "Kernel_Name", "Counter_Name", "Counter_Value"],
            *([n, "Agent 1", name, each, float(COUNTERS[each])] for n, name in launches for each in counters),
        ),
    }


def after(flag):
    return sys.argv[sys.argv.index(flag) + 1].replace("%%", "%")


def run_target(**env):
    return subprocess.call(sys.argv[sys.argv.index("-P") - 1 :], env=os.environ | env)


def trace_target():
    """Its status, its range's name, and the kernels that it launched before the range and in it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(HOOKS + NVTX)
        (trace := Path(folder, "trace")).touch()
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        status = run_target(FAKE_TRACE=str(trace), PYTHONPATH=path)
        entries = list(map(json.loads, trace.read_text().splitlines()))
    label, parts = None, [[]]
    for kind, name in entries:
        if kind == "launch":
            parts[-1].append(name)
        else:
            label = label or name
            parts.append([])
    return status, label, *[*parts, []][:2]


def ncu():
    if "--import" in sys.argv:
        return print(ncu_table(json.loads(Path(after("--import")).read_text())))
    assert after("--clock-control") == "none"
    if TROUBLE == "denied":
        Path(after("--log-file")).write_text(
            "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n"
        )
        return 1
    status, label, _, inside = trace_target()
    if inside and label == after("--nvtx-include"):
        Path(after("--export")).write_text(json.dumps(inside[: int(after("--launch-count"))]))
    if status:
        Path(after("--log-file")).write_text(
            f"==ERROR== The application returned an error code ({status}).\n"
        )
    return status


def rocprofv3():
    status, label, before, inside = trace_target()
    counters = [word for word in sys.argv if word in COUNTERS]
    assert not {"FETCH_SIZE", "WRITE_SIZE"} <= set(counters)
    for name, text in rocprof_tables(before, inside, counters, label).items():
        Path(after("-d"), f"{after('-o')}_{name}.csv").write_text(text)
    return status


def compute_sanitizer():
    if "--help" in sys.argv:
        return print("--tool arg" if TROUBLE == "old" else "--initcheck-address-space arg")
    log = Path(after("--log-file"))
    log.write_text("========= COMPUTE-SANITIZER\n")
    faults = log.with_name("late") if TROUBLE == "late" else log
    faults.touch()
    status = 0 if TROUBLE == "broken" else run_target(FAKE_TOOL=after("--tool"), FAKE_FAULTS=str(faults))
    text = faults.read_text()
    ending = {
        "broken": "Error: Target application terminated before first instrumented API call",
        "no gpu use": "Error: Target application terminated before first instrumented API call",
        "unsupported": "Error: Device not supported.\n========= ERROR SUMMARY: 1 error",
    }.get(TROUBLE, f"ERROR SUMMARY: {len(re.findall('Bad access', text))} errors")
    log.write_text(f"{text}========= {ending}\n")
    return status


if __name__ == "__main__":
    TROUBLE = Path("trouble").read_text() if Path("trouble").exists() else ""
    if "--version" in sys.argv:
        sys.exit(print("Copyright (c) 2025\nVersion 2025.3.1.0 (build 1)"))
    sys.exit(globals()[Path(sys.argv[0]).name.replace("-", "_")]())
