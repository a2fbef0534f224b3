"""The logs here follow NVIDIA's manual and reports in public trackers, with our own names and numbers."""

import pytest

from kernelyard.report.tools import findings_text
from kernelyard.worker.tools.sanitizer_log import NO_GPU_USE, read_log


def read(text, tool="memcheck"):
    return read_log(tool, "".join(f"========= {line}\n" for line in text.splitlines()))


def overrun(thread, line=3):
    return f"""Invalid __global__ write of size 4 bytes
    at scale(const float *, float *, int)+0xe0 in k.cu:{line}
    by thread ({thread},0,0) in block (3,0,0)
    Access to 0x7f3a1c0{thread:05x} is out of bounds
    and is {thread} bytes after the nearest allocation at 0x7f3a1c000000 of size 4,000 bytes

"""


def test_like_errors_are_counted_and_others_kept_apart():
    log = read(f"COMPUTE-SANITIZER\n{overrun(1)}{overrun(2, line=9)}{overrun(3)}ERROR SUMMARY: 3 errors")
    assert [(found.lines, found.count) for found in log.findings] == [(["k.cu:3"], 2), (["k.cu:9"], 1)]
    assert (log.counted, log.errors) == (3, [])
    assert findings_text(log.findings[:1]) == (
        "memcheck: Invalid __global__ write of size 4 bytes (out of bounds) in scale at k.cu:3, 2 times"
    )


@pytest.mark.parametrize(
    ("details", "kernel", "lines"),
    [
        (["at scale(float *)+0x10 in k.cu:7"], "scale(float *)", ["k.cu:7"]),
        (["at scale():0x10 in k.cu:7"], "scale()", ["k.cu:7"]),
        (["at _norm_kernel+0x3440 in /a b/norm.py:42"], "_norm_kernel", ["norm.py:42"]),
        (["at void a::b<(int)4>(T1 *)+0x10"], "void a::b<(int)4>(T1 *)", []),
        (["at 0x120 in /src/k.cu:17:ns::scale(float *)"], "ns::scale(float *)", ["k.cu:17"]),
        (["at 0x150 in void ns::count<(int)256>(int *)"], "void ns::count<(int)256>(int *)", []),
        (["at 0x79d8"], None, []),
        (
            ["at __syncwarp(unsigned int)+0xe0 in warp.hpp:110", "    Device Frame: sum()+0xb0 in k.cu:12"],
            "sum()",
            ["warp.hpp:110", "k.cu:12"],
        ),
        (
            ["at 0xa0 in /i/load.cuh:272:Load<int>", "Device Frame:/src/k.cu:19:scan(int *) [0x90]"],
            "scan(int *)",
            ["load.cuh:272", "k.cu:19"],
        ),
        (
            ["at k()+0x10 in k.cu:7", "Saved host backtrace", "    Host Frame: run in suite.py:9"],
            "k()",
            ["k.cu:7"],
        ),
    ],
)
def test_each_way_of_naming_a_place(details, kernel, lines):
    text = "\n    ".join(["Barrier error detected. Divergent thread(s) in warp.", *details])
    [found] = read(text, "synccheck").findings
    assert (found.problem, found.kernel, found.lines) == (
        "Barrier error detected. Divergent thread(s) in warp",
        kernel,
        lines,
    )


@pytest.mark.parametrize("severity", ["Error: ", "Warning: ", "WARNING: ", ""])
def test_a_race_has_both_lines_and_counts_its_hazards(severity):
    log = read(
        f"""{severity}Race reported between Write access at swap(float *)+0x1a0 in k.cu:31
    and Read access at swap(float *)+0x130 in k.cu:35 [32768 hazards]
    and Read access at swap(float *)+0x140 in k.cu:35 [1 hazard]
    and Write access at swap(float *)+0x1a0 in k.cu:31 [4 hazards]

{severity}Race reported between Read access at swap(float *)+0x150 in k.cu:35
    and Write access at swap(float *)+0x1a0 in k.cu:31 [1,000 hazards]

RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)""",
        "racecheck",
    )
    assert [(found.problem, found.lines, found.count) for found in log.findings] == [
        ("Race between a write and a read of shared memory", ["k.cu:31", "k.cu:35"], 33769),
        ("Race between a write and a write of shared memory", ["k.cu:31"], 4),
    ]


def test_a_copy_of_unwritten_memory_is_one_finding_wherever_it_is():
    entry = """Host API memory access error at host access to {0} of size 400 bytes
    Uninitialized access at {0} on access by cudaMemcpy source
"""
    [found] = read(entry.format("0x7f00") + entry.format("0x7f80"), "initcheck").findings
    assert (found.kernel, found.count) == (None, 2)
    assert "uninitialized" in found.problem


def test_errors_past_the_print_limit_are_counted():
    summary = "ERROR SUMMARY: 2752 errors\nERROR SUMMARY: 2751 errors were not printed. Use --print-limit"
    log = read(overrun(1) + summary)
    assert ([found.count for found in log.findings], log.counted) == ([1, 2751], 2752)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('Error: Device not supported. Please refer to the "Supported Devices" section', "not supported"),
        ("Internal Sanitizer Error: It didn't track the launch. Errors might go undetected.", "undetected"),
        ("Internal Sanitizer Warning: It didn't track the launch. Errors might go undetected.", "undetected"),
        ("Target application doesn't exist or is not a valid executable", "doesn't exist"),
        (f"Error: {NO_GPU_USE}", NO_GPU_USE),
        ("ERROR SUMMARY: 5 errors", "counted 5 errors"),
    ],
)
def test_the_tools_own_trouble_is_neither_a_finding_nor_a_pass(text, words):
    log = read(text)
    assert not log.findings
    assert words in log.errors[0]


def test_a_clean_log_may_warn_and_the_process_may_fail():
    log = read("""COMPUTE-SANITIZER
Warning: Detected overflow of tracked cuda::barrier structures. Results might be incorrect.
Error: process didn't terminate successfully
    The application may have hit an error when dereferencing Unified Memory from the host.
Target application returned an error
RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)""")
    assert (log.findings, log.errors, log.counted) == ([], [], 0)
    assert "overflow" in log.warnings[0]


def test_an_entry_of_an_unknown_kind_is_a_finding():
    assert read("Deadlock detected in Cuda::barrier wait").findings
