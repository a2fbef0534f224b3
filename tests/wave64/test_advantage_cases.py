import pytest
import torch

from tests.ops.rollouts import rollout
from tests.wave64.advantage import check

pytestmark = [pytest.mark.hip, pytest.mark.slow]


@pytest.mark.parametrize("done_rate", [0, 0.02])
@pytest.mark.parametrize("steps", [2, 3, 20, 1026, 1028, 2500])
def test_short_rows_and_a_carry_between_tiles(gpu, steps, done_rate):
    check(gpu, rollout(2, steps, done_rate))


@pytest.mark.parametrize(
    "layout", [{"row_stride": 128}, {"row_stride": 65}, {"offset": 1}, {"transposed": True}], ids=str
)
def test_strides(gpu, layout):
    check(gpu, rollout(17, 64), **layout)


def test_a_row_stride_past_2_to_the_31(gpu):
    check(gpu, rollout(3, 64), row_stride=2**31 + 4)


def test_more_rows_than_one_launch_holds(gpu):
    check(gpu, rollout(16, 64), first_row=2**27)
    assert len(gpu.launches) == 2


def test_nan_reaches_only_the_steps_that_depend_on_it(gpu):
    _, rewards, dones, importance, _ = tensors = rollout(4, 64)
    rewards[:, 0] = dones[:, 0] = importance[:, -1] = rewards[1, 10] = importance[2, 20] = torch.nan
    check(gpu, tensors)
