"""Times that cannot be true, on a GPU with an H100's measured peaks."""

import pytest

from kernelyard.schema import Device, Row
from kernelyard.tasks.suite.figures import add_figures
from kernelyard.timing.samples import Samples, Turn
from kernelyard.worker.protocol import Cost, Work

PEAKS = {"gbps": 3007, "launch_us": 1.16, "fp16": 975, "bf16": 975, "fp8": 1923}
H100 = Device(uuid="", name="", vendor="cuda", arch="sm_90", theoretical_gbps=3352, peaks=PEAKS)
PRODUCT = 2 * 4096 * 4096 * 14336


def figures(us, bits=16, device=H100, sustained=False, writes_nothing=False, **cost):
    row = Row(params={}, impl="ours", status="ok")
    samples = Samples("ours", "cold", [Turn(samples_us=[us], timer="graph", calls=128)] * 6)
    work = Work(cost=Cost(**cost), operand_bits=bits, writes_nothing=writes_nothing)
    return add_figures(row, samples, work, 50 << 20, device, sustained=sustained), row.warnings


@pytest.mark.parametrize(
    ("us", "cost", "words"),
    [
        (0.05, {}, "most calls launch nothing"),
        (300, {"flops": PRODUCT}, "the GPU's peak is 975"),
        (10, {"bytes": 1e8}, "at most 3352"),
    ],
)
def test_an_impossible_time_has_its_reason(us, cost, words):
    assert words in figures(us, **cost)[0]


def test_what_a_gpu_can_do_is_not_impossible():
    assert figures(0.8)[0] is None
    assert figures(0.02, writes_nothing=True)[0] is None
    assert figures(300, bits=8, flops=PRODUCT)[0] is None
    assert figures(300, device=H100.model_copy(update={"arch": "sm_100"}), flops=PRODUCT)[0] is None
    assert figures(0.05, device=H100.model_copy(update={"peaks": {}}), flops=PRODUCT)[0] is None


def test_a_product_near_the_peak_is_called_a_burst_unless_it_was_sustained():
    product = {"flops": PRODUCT, "precision": "fp16"}
    assert "--sustain-s" in figures(612, **product)[1][0]
    assert figures(714, sustained=True, **product) == figures(6120, **product) == (None, [])
