import pytest

from kernelyard.report import charts, render
from kernelyard.report.drawing import MAX_LISTED
from kernelyard.report.layout import line_names
from tests.report.test_charts import words
from tests.report.test_report import cells
from tests.service.stored import job, row

SHAPES = [{"m": 16, "k": 4096}, {"m": 16, "k": 512, "bias": True}, {"m": 8192, "k": 14336}]
GRID = [{"hidden": hidden, "batch": batch} for hidden in (1, 2, 3) for batch in range(6)]


def crossed(cases, name, values):
    return [{name: value} | case for case in cases for value in values]


@pytest.mark.parametrize(
    ("cases", "names"),
    [
        (GRID, ["batch"]),
        (GRID[:8], ["batch"]),
        ([{}], []),
        (SHAPES, ["m", "k", "bias"]),
        (crossed(SHAPES, "dtype", ["bf16", "fp8"]), ["m", "k", "bias"]),
        (crossed(SHAPES, "tokens", range(9)), ["tokens"]),
        ([{"n": 8, "eps": 0.1}, {"n": 8}], ["eps"]),
    ],
)
def test_a_line_stands_for_a_lists_entry_or_a_grids_last_parameter(cases, names):
    assert line_names(cases) == names


def test_a_list_is_one_table_for_each_value_that_it_is_crossed_with():
    ended = job(*(row(us, params=case) for us, case in enumerate(crossed(SHAPES, "dtype", "ab"), 1)))
    assert cells(ended)[:5] == [
        ["m", "k", "bias", "ours"],
        ["16", "4096", "-", "1.00"],
        ["16", "512", "True", "3.00"],
        ["8192", "14336", "-", "5.00"],
        ["m", "k", "bias", "ours"],
    ]
    assert "dtype=b" in render(ended, "text")


def test_a_lists_chart_names_every_case_in_full(monkeypatch):
    ended = job(*(row(us, params=case) for us, case in enumerate(SHAPES, 1)))
    assert "m=16, k=4096 m=16, k=512, bias=True m=8192, k=14336" in words(ended)
    monkeypatch.setattr(charts, "draw", lambda title, notes, panels: panels)
    [panel] = render(ended, "svg")
    assert [mark[:2] for marks in panel.curves.values() for mark in marks] == [(0, 1), (1, 2), (2, 3)]


@pytest.mark.slow
def test_cases_that_are_left_out_of_a_chart_are_owned_up_to():
    rows = [row(n, params={"m": n, "k": n}) for n in range(1, 2001)]
    assert f"The first {MAX_LISTED} cases" in words(job(*rows))
