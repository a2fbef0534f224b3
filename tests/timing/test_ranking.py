import pytest

from kernelyard.report.ranking import ranks
from kernelyard.schema import Row
from kernelyard.timing.samples import Samples, Turn


def row(impl, *rounds):
    samples = Samples(impl, "call", [Turn(samples_us=[us], timer="events") for us in rounds])
    return Row(params={}, impl=impl, status="ok", timings={"call": samples.timing()})


@pytest.mark.parametrize(("other_us", "place"), [(49.17, 2), (28.3, 1)])
def test_one_slow_round_makes_no_tie(other_us, place):
    rows = [row("quick", 27.49, 28, 60), row("other", other_us, 50, 51)]
    assert ranks(rows, "call", "events") == {"quick": 1, "other": place}
