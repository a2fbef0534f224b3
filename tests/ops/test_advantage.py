import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelyard.ops import compute_puff_advantage
from kernelyard.ops.advantage import thread_per_row
from tests.jobs import DEVICES, run
from tests.ops.rollouts import COEFFICIENTS, assert_matches, recurrence, rollout

NAMES = ["values", "rewards", "dones", "importance", "advantages"]


def check(tensors):
    expected = recurrence(tensors)
    assert compute_puff_advantage(*tensors, *COEFFICIENTS) is tensors[-1]
    assert_matches(tensors[-1], expected)
    return tensors[-1]


def test_a_case_worked_by_hand(device):
    rows = [[1, 2, 4, 8], [9, 1, 3, 5], [1, 0, 1, 0], [4, 0.5, 1, 9], [7, 7, 7, 7]]
    tensors = [torch.tensor([row], dtype=torch.float32, device=device) for row in rows]
    assert compute_puff_advantage(*tensors, 0.5, 0.5, 2, 3).tolist() == [[2.375, 0.5, 5, 7]]


@pytest.mark.parametrize("done_rate", [0, 0.02])
@pytest.mark.parametrize(
    "steps", [1, 2, 3, 4, 5, 8, 20, 63, 64, 65, 66, 128, 132, 256, 1024, 1026, 1028, 4096]
)
def test_lengths(device, steps, done_rate):
    check(rollout(19, steps, done_rate, device))


@pytest.mark.parametrize("shape", [(0, 64), (5, 0), (1, 64), (1001, 4)])
def test_row_counts(device, shape):
    check(rollout(*shape, device=device))


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T.contiguous().T,
    "wider": lambda x: torch.cat([x, x], 1)[:, : x.shape[1]],
    "interleaved": lambda x: torch.stack([x, x], 2)[..., 1],
    "offset": lambda x: torch.cat([x[0, :1], x.flatten()])[1:].view(x.shape),
}


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.integers(1, 40),
    steps=st.integers(1, 300) | st.integers(1, 100).map(lambda vectors: 4 * vectors),
    layouts=st.lists(st.sampled_from(list(LAYOUTS)), min_size=5, max_size=5),
)
def test_strides_change_no_bit(device, rows, steps, layouts):
    tensors = rollout(rows, steps, device=device)
    strided = [LAYOUTS[layout](tensor.clone()) for layout, tensor in zip(layouts, tensors, strict=True)]
    assert torch.equal(check(strided), check(tensors))


def test_an_expanded_input_and_a_slice_of_a_wider_output(device):
    values, rewards, dones, _, _ = rollout(9, 64, device=device)
    wide = torch.full((9, 128), 7.0, device=device)
    check([values, rewards, dones, torch.ones((), device=device).expand(9, 64), wide[:, :64]])
    assert (wide[:, 63:] == 7).all()


def test_a_done_cuts_off_what_follows(device):
    tensors = rollout(3, 2048, 0, device)
    tensors[2][:, 701] = 1
    before = check(tensors).clone()
    tensors[1][:, 702:] *= 1e6
    assert torch.equal(check(tensors)[:, :701], before[:, :701])


def test_nan_reaches_only_the_steps_that_depend_on_it(device):
    _, rewards, dones, importance, _ = tensors = rollout(4, 64, device=device)
    rewards[:, 0] = dones[:, 0] = importance[:, -1] = rewards[1, 10] = importance[2, 20] = torch.nan
    assert check(tensors).isnan().sum(1).tolist() == [0, 10, 21, 0]


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("values", lambda x, _: x[0], "`values` must have 2 dimensions"),
        ("dones", lambda x, _: x.bool(), "`dones` must be float32"),
        ("rewards", lambda x, _: x[:, 1:], r"`rewards` must have the shape of `values`, \[4, 8\]"),
        ("advantages", lambda x, _: x[:1].expand(4, 8), "must not be expanded"),
        ("advantages", lambda _, others: others["rewards"], "must not share memory with `rewards`"),
    ],
)
def test_bad_arguments_are_named(device, name, spoil, words):
    tensors = dict(zip(NAMES, rollout(4, 8, device=device), strict=True))
    tensors[name] = spoil(tensors[name], tensors)
    with pytest.raises(RuntimeError, match=words):
        compute_puff_advantage(*tensors.values(), *COEFFICIENTS)


@pytest.mark.slow
def test_it_traces_whole(device):
    tensors = rollout(5, 64, device=device)
    torch.library.opcheck(torch.ops.kernelyard.compute_puff_advantage.default, (*tensors, *COEFFICIENTS))
    expected = recurrence(tensors)
    torch.compile(compute_puff_advantage, fullgraph=True, backend="aot_eager")(*tensors, *COEFFICIENTS)
    assert_matches(tensors[-1], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("index", range(5))
def test_a_tensor_left_on_the_cpu(gpu, index):
    tensors = rollout(4, 8, device=gpu)
    tensors[index] = tensors[index].cpu()
    with pytest.raises(RuntimeError, match="must be on the same device as `values`"):
        compute_puff_advantage(*tensors, *COEFFICIENTS)


@pytest.mark.gpu
def test_a_graph_captures_it(gpu):
    tensors = rollout(33, 64, device=gpu)
    check(tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        compute_puff_advantage(*tensors, *COEFFICIENTS)
    tensors[1] += 1
    expected = recurrence(tensors)
    graph.replay()
    assert_matches(tensors[-1], expected)


@pytest.mark.gpu(memory_gib=11)
def test_a_row_past_2_to_the_31_elements(whole_gpu):
    far = torch.empty(2**31 + 5 * 64, device=whole_gpu).as_strided((5, 3, 64), (64, 2**30, 1))
    check(list(far.copy_(torch.stack(rollout(3, 64)))))


@pytest.mark.gpu
def test_one_thread_for_each_row(gpu):
    tensors = rollout(300, 65, device=gpu)
    expected = recurrence(tensors)
    thread_per_row(*tensors, *COEFFICIENTS)
    assert_matches(tensors[-1], expected)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.slow
def test_the_suite_takes_a_shape_as_people_write_it(node, where):
    shapes = ["3x1", " 5 × 70", "2X8", "64", "0x64"]
    job, _ = run(
        node, "test", suite="advantage", params={"shape": shapes}, impls=["kernelyard"], device=where
    )
    assert [row.status for row in job.rows] == ["ok"] * 3 + ["raised"] * 2
    assert "such as 8192x64" in job.rows[-1].detail
