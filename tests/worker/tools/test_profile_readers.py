"""The tables here have the layout of `ncu --page raw --csv`, and of those in rocprofv3's manual."""

import pytest

from kernelyard.errors import JobStopped
from kernelyard.report.text import as_text
from kernelyard.report.tools import profile_lines, profile_tables
from kernelyard.schema import Profile, Row
from kernelyard.worker.tools import nsight, rocprof
from tests.fake_tools import ncu_table, rocprof_tables

NAME = "void at::native::scale<(int)4, at::native::Functor<float>>(int, T2)"


def test_nsight_figures_are_shares_and_stalls_leave_out_issuing():
    [kernel] = nsight.read_table("==PROF== Connected\n" + ncu_table([NAME]))
    assert (kernel.name, kernel.duration_us) == (NAME, 31.872)
    assert (kernel.memory_share, kernel.dram_share, kernel.compute_share) == (0.625, 0.5, 0.25)
    assert kernel.achieved_occupancy == 0.75
    assert list(kernel.stalls.items()) == [("long_scoreboard", 0.6), ("wait", 0.2), ("barrier", 0.075)]


@pytest.mark.parametrize("text", ["", "n/a", "nan"])
def test_a_figure_that_nsight_lacks_is_null(text):
    [kernel] = nsight.read_table(ncu_table([NAME]).replace('"62.50"', f'"{text}"'))
    assert (kernel.memory_share, kernel.dram_share) == (None, 0.5)


def test_a_report_shortens_names_and_marks_what_is_unknown():
    kernels = nsight.read_table(ncu_table([NAME]).replace('"62.50"', '""'))
    row = Row(params={"n": 4}, impl="mine", status="ok", profile=Profile(kernels=kernels, files=[]))
    title, _, figures = as_text(profile_tables([row])).splitlines()[-3:]
    assert title == "mine (n=4)"
    assert figures.split()[:6] == ["at::native::scale", "31.87", "-", "50%", "25%", "75%"]
    assert "DRAM 50%; compute 25%" in profile_lines(row)[0]


def launches(counters, names=("first", "second")):
    return rocprof.read_launches(rocprof_tables(["warm_up"], list(names), counters))


def test_rocprof_keeps_the_range_and_joins_its_passes():
    first, second = rocprof.combine(*map(launches, rocprof.PASSES.values()), bandwidth_gbps=4096)
    assert (first.name, second.name, first.duration_us) == ("first", "second", 1)
    assert first.dram_share == 0.75  # 3000 KiB in 1 µs is 3072 GB/s.
    assert (first.memory_share, first.compute_share, first.achieved_occupancy) == (None, 0.25, 0.5)
    assert first.stalls == {"MemUnitStalled": 0.125}


def test_rocprof_gives_no_bandwidth_if_the_passes_launched_different_kernels():
    passes = launches(rocprof.PASSES["reads"]), launches(["WRITE_SIZE"], ["other"])
    assert [kernel.dram_share for kernel in rocprof.combine(*passes, bandwidth_gbps=4096)] == [None, None]


def test_rocprof_with_no_counter_or_no_range_says_so():
    with pytest.raises(JobStopped, match="could read no counter"):
        launches([])
    with pytest.raises(JobStopped, match="ROCTx range"):
        rocprof.read_launches({})
