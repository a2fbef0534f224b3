import pytest

from kernelyard.report import render
from kernelyard.schema import Job, Request


@pytest.mark.parametrize("format", ["text", "md"])
def test_a_report_says_what_the_build_cost_even_if_it_compiled_nothing(format):
    source = {"commit": None, "build_s": 0.4, "compiled": 0, "reused": 33}
    report = render(Job(kind="test", request=Request(), environment={"source": source}), format)
    assert "build_s 0.4, compiled 0, reused 33" in " ".join(report.replace("\\", "").split())
