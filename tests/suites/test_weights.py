"""Whole jobs on KernelBench models whose weights start as constants."""

import pytest

from tests.jobs import DEVICES, job_of

pytestmark = pytest.mark.parametrize("device", DEVICES)

MODELS = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.norm = nn.Linear(32, 32), nn.Linear(32, 32), nn.LayerNorm(32)
            self.register_buffer("mean", torch.zeros(32))

        def forward(self, x):
            return self.norm(self.second(self.first(x))) - self.mean

    class ModelNew(nn.Module):
        def __init__(self):
            super().__init__()
            {layers}

        def forward(self, x):
            return {result}

    get_inputs, get_init_inputs = lambda: [torch.randn(16, 32)], lambda: []
"""
LINEAR = "self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)"
MEAN = "self.register_buffer('mean', torch.zeros(32))"
NORM = "nn.functional.layer_norm(self.second(self.first(x)), (32,)"
RENAMED = "self.beta, self.gamma = nn.Parameter(torch.zeros(32)), nn.Parameter(torch.ones(32))"
PACKED = "self.n = nn.LayerNorm(32); self.packed = nn.Parameter(torch.stack([*self.n.parameters()]))"
REORDERED = "self.norm, self.second, self.first = nn.LayerNorm(32), nn.Linear(32, 32), nn.Linear(32, 32)"


@pytest.mark.parametrize(
    ("layers", "result", "status"),
    [
        (f"{LINEAR}; {RENAMED}; {MEAN}", f"{NORM}, self.gamma, self.beta) - self.mean", "ok"),
        (f"{LINEAR}; {PACKED}; {MEAN}", f"{NORM}, *self.packed) - self.mean", "ok"),
        (f"{REORDERED}; {MEAN}", "Model.forward(self, x)", "ok"),
        (f"{LINEAR}; {RENAMED}; {MEAN}", f"{NORM}, None, self.beta) - self.mean", "wrong"),
        (f"{LINEAR}; {RENAMED}", f"{NORM}, self.gamma, self.beta)", "wrong"),
    ],
    ids=["renamed", "packed", "reordered", "ignores ones", "ignores a buffer"],
)
def test_kernelbench_models_share_random_weights(node, device, layers, result, status):
    job = job_of(node, device, MODELS.format(layers=layers, result=result))
    assert [row.status for row in job.rows] == ["ok", status]


TWO_NORMS = """
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k = nn.LayerNorm(32), nn.LayerNorm(32)

        def forward(self, x):
            return self.q(x) * self.k(x.flip(0))

    class ModelNew(nn.Module):
        def __init__(self):
            super().__init__()
            {layers}

        def forward(self, x):
            first, second = {norms}
            return first(x) * second(x.flip(0))

    get_inputs, get_init_inputs = lambda: [torch.randn(16, 32)], lambda: []
"""
NORMS = "nn.LayerNorm(32), nn.LayerNorm(32)"
JOINED = "self.w, self.b = map(nn.Parameter, map(torch.cat, zip(self.q.parameters(), self.k.parameters())))"
END_TO_END = "self.w, self.b = nn.Parameter(torch.ones(64)), nn.Parameter(torch.zeros(64))"
HALVES = (
    "(lambda x, given=given: nn.functional.layer_norm(x, (32,), *given)"
    " for given in zip(self.w.chunk(2), self.b.chunk(2)))"
)


@pytest.mark.parametrize(
    ("layers", "norms", "status"),
    [
        (f"self.q, self.k = {NORMS}", "self.q, self.k", "ok"),
        (f"self.k, self.q = {NORMS}", "self.q, self.k", "ok"),
        (f"self.a, self.b = {NORMS}", "self.b, self.a", "ok"),
        (f"self.q, self.k = {NORMS}; {JOINED}", HALVES, "ok"),
        (END_TO_END, HALVES, "ok"),
        (f"self.q, self.k = {NORMS}; {END_TO_END}", "lambda x: self.q(x) + self.b[:32], self.k", "ok"),
        (f"self.q, self.k = {NORMS}", "self.q, self.q", "wrong"),
        (f"self.k, self.q = {NORMS}", "self.k, self.q", "wrong"),
    ],
    ids=["same", "reordered", "renamed", "joined", "end to end", "its own zeros", "one twice", "swapped"],
)
def test_kernelbench_weights_that_start_equal_are_told_apart(node, device, layers, norms, status):
    job = job_of(node, device, TWO_NORMS.format(layers=layers, norms=norms))
    assert [row.status for row in job.rows] == ["ok", status]
