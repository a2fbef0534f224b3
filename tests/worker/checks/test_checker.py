"""Ordinary suites in which a wrong kernel could lead the reference to agree with it."""

from dataclasses import dataclass

import numpy
import pytest
import torch

from kernelyard import assert_close
from kernelyard.worker.arguments import Arguments
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.protocol import RowFailed

CPU = torch.device("cpu")


@dataclass
class Batch:
    x: torch.Tensor


def check(reference, function, arguments):
    checker = Checker(reference, None, CPU, seed=0)
    checker.check_calls(function, arguments)
    return list(checker.warnings)


def drawn(make, written=()):
    return Arguments(make, list(written), CPU)


def backward(scale, *, reset):
    def call(x):
        if reset:
            x.grad = None
        (scale * x * x).sum().backward()
        return x.grad

    return call


def test_a_backward_pass_is_checked():
    arguments = drawn(lambda: torch.randn(64, requires_grad=True))
    check(backward(1, reset=True), backward(1, reset=True), arguments)
    with pytest.raises(RowFailed, match="64 of 64"):
        check(backward(1, reset=True), backward(7, reset=True), arguments)


def test_a_gradient_that_accumulates_does_not_pass_the_next_column():
    arguments = drawn(lambda: torch.randn(64, requires_grad=True))
    for scale in (1, 7):
        with pytest.raises(RowFailed, match=r"only NaN.*`\.grad`"):
            check(backward(1, reset=False), backward(scale, reset=False), arguments)


def test_a_reference_that_gives_only_nan_passes_nothing():
    with pytest.raises(RowFailed, match="only NaN"):
        check(lambda x: x.log().sum(-1), lambda x: x.sqrt().mean(-1), drawn(lambda: torch.randn(4, 256)))


@pytest.mark.parametrize(
    ("make", "reference", "spoiler"),
    [
        (
            lambda: (torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)), torch.randn(4, 8)),
            lambda model, x: model(x),
            lambda model, x: (model[0].weight.data.relu_(), model(x))[1],
        ),
        (lambda: Batch(torch.randn(64)), lambda batch: batch.x.abs(), lambda batch: batch.x.relu_().clone()),
        (lambda: numpy.linspace(-1, 1, 64), numpy.abs, lambda x: numpy.maximum(x, 0, out=x)),
    ],
    ids=["module", "dataclass", "array"],
)
def test_the_reference_does_not_see_what_a_call_did_to_an_object(make, reference, spoiler):
    arguments = drawn(make)
    check(reference, reference, arguments)
    with pytest.raises(RowFailed, match="elements are off"):
        check(reference, spoiler, arguments)


def momentum(kept):
    def step(gradient, state):
        state.x.mul_(kept).add_(gradient)
        return gradient * 2

    return step


@pytest.mark.parametrize(
    ("reference", "function", "warned"),
    [
        (momentum(0.9), momentum(0.9), False),
        (momentum(0.9), momentum(0.9 + 1e-7), False),
        (momentum(0.9), momentum(0.5), True),
        (momentum(0.9), lambda gradient, state: gradient * 2, True),
        (lambda gradient, state: gradient * 2, momentum(0.9), True),
    ],
    ids=["same", "rounded", "other", "not updated", "spoiled"],
)
def test_state_in_an_object_that_differs_from_the_references_is_a_warning(reference, function, warned):
    warnings = check(reference, function, drawn(lambda: (torch.randn(256), Batch(torch.randn(256)))))
    assert ["inside argument 1" in warning for warning in warnings] == [True] * warned


def test_a_norm_that_skips_its_running_statistics_is_a_warning():
    def without_statistics(norm, x):
        return torch.nn.functional.batch_norm(x, None, None, norm.weight, norm.bias, training=True)

    arguments = drawn(lambda: (torch.nn.BatchNorm1d(8), torch.randn(32, 8)))
    assert check(lambda norm, x: norm(x), lambda norm, x: norm(x), arguments) == []
    [warning] = check(lambda norm, x: norm(x), without_statistics, arguments)
    assert "inside argument 0" in warning


def test_a_module_with_no_weights_of_its_own_is_checked():
    def call(layer, weight, x):
        return torch.func.functional_call(layer, {"weight": weight}, x)

    layer = torch.nn.Linear(8, 8, bias=False, device="meta")
    assert check(call, call, drawn(lambda: (layer, torch.randn(8, 8), torch.randn(16, 8)))) == []


def test_tensors_in_modules_and_dataclasses_count_towards_the_size_of_a_set():
    def make():
        x, model = torch.randn(4), torch.nn.Linear(8, 8)
        model.register_buffer("mean", torch.zeros(2))
        model.register_buffer("edges", torch.eye(64).to_sparse())
        return x, x[:2], model, [Batch(torch.randn(16)), Batch(torch.nn.Linear(1, 1))]

    assert drawn(make).nbytes == 4 * (4 + 72 + 2 + 16 + 2)


def test_a_cache_by_address_and_version_does_not_carry_over_to_the_next_case():
    packed, memory = {}, numpy.empty(64, dtype=numpy.float32)

    def doubled(weight):
        return packed.setdefault((weight.data_ptr(), weight._version), weight * 2).clone()

    for _ in range(2):
        arguments = drawn(lambda: torch.randn(64))
        arguments.values[0].data = torch.from_numpy(memory)  # As when the allocator reuses a block.
        assert check(lambda weight: weight * 2, doubled, arguments) == []


def test_inputs_may_be_drawn_in_inference_mode():
    assert check(torch.abs, torch.abs, drawn(torch.inference_mode()(lambda: torch.randn(64)))) == []


def test_writes_that_cannot_be_checked_are_refused():
    with pytest.raises(TypeError, match="`writes` lists a Batch"):
        drawn(lambda: Batch(torch.randn(4)), written=[0])


def test_results_under_each_others_keys_are_wrong():
    def reference(x):
        return {"low": x - 1, "high": x + 1}

    arguments = drawn(lambda: torch.randn(4))
    check(reference, reference, arguments)
    with pytest.raises(RowFailed, match=r"result 0 \(`low`\)"):
        check(reference, lambda x: {"high": x - 1, "low": x + 1}, arguments)
    with pytest.raises(RowFailed, match="keys"):
        check(reference, lambda x: {"least": x - 1, "high": x + 1}, arguments)


def test_a_dicts_order_does_not_count_at_any_depth():
    def reference(x):
        return x * 2, {"bounds": {"low": x - 1, "high": x + 1}, "sum": x.cumsum(0)}

    def reordered(x):
        return x * 2, {"sum": x.cumsum(0), "bounds": {"high": x + 1, "low": x - 1}}

    x = torch.randn(4)
    assert check(reference, reordered, drawn(lambda: torch.randn(4))) == []
    assert_close(reordered(x), reference(x))
    misnamed = x * 2, {"bounds": {"high": x - 1, "most": x + 1}, "sum": x.cumsum(0)}
    with pytest.raises(AssertionError, match=r"the keys \['high', 'most'\]"):
        assert_close(misnamed, reference(x))


def test_a_wrong_tensor_in_a_written_list_is_named_by_both_places():
    def step(rate, weights, count=3):
        for weight in weights[:count]:
            weight.mul_(rate)

    arguments = drawn(lambda: (0.5, [torch.randn(4) for _ in range(3)]), written=[1])
    with pytest.raises(RowFailed, match="tensor 2 of written argument 1"):
        check(step, lambda *given: step(*given, count=2), arguments)
