import pytest

from kernelyard import Suite
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.loading import load_suite
from tests.jobs import DEVICES, by_impl, run

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = torch.nn.Linear(width, width)

    def forward(self, x, gain):
        return self.layer(x).relu() * gain

def get_inputs():
    return [torch.randn(16, 32), 2.0]

def get_init_inputs():
    return [32]
"""
SOLUTION = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)

    def forward(self, x, gain):
        return (gain * self.linear(x)).clamp(min={least})
"""


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_catalog_agrees_with_the_suite(name):
    one_sided = {"description", "ranges", "choices", "defaults", "required_params"}
    assert load_suite(name).info().model_dump(exclude=one_sided) == BUILT_IN[name].model_dump(
        exclude=one_sided
    )


@pytest.mark.parametrize("device", DEVICES)
def test_every_form_of_rmsnorm_is_checked(node, device):
    params = {"dtype": ["bfloat16", "float16"], "is_moe": [False, True], "hidden": [321], "batch": [5]}
    job, _ = run(node, "test", params=params, device=device)
    assert job.state == "passed"
    working = {"kernelyard", "torch"} | ({"triton"} if device != "cpu" else set())
    assert [row.status for row in job.rows if row.impl in working] == ["ok"] * 4 * len(working)


@pytest.mark.gpu
def test_torch_compile_runs_when_asked_for(node):
    job, _ = run(node, params={"hidden": [320], "batch": [16]}, impls=["torch_compile"], device="auto")
    assert job.rows[0].timings["cold"].timer == "graph"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("files", "statuses"),
    [
        ({"suite.py": PROBLEM}, {"reference": "ok"}),
        ({"suite.py": PROBLEM + SOLUTION.format(least=0)}, {"reference": "ok", "ModelNew": "ok"}),
        (
            {"suite.py": PROBLEM, "mine.py": SOLUTION.format(least=-1)},
            {"reference": "ok", "ModelNew": "wrong"},
        ),
        (
            {
                "suite.py": PROBLEM,
                "suite_new.py": SOLUTION.format(least=0),
                "b.py": SOLUTION.format(least=-1),
            },
            {"reference": "ok", "ModelNew": "ok"},
        ),
    ],
    ids=["alone", "same file", "beside it", "named after it"],
)
def test_a_kernelbench_problem_runs_unchanged(node, device, files, statuses):
    job, _ = run(node, source={"files": files}, device=device)
    assert {name: row.status for name, row in by_impl(job).items()} == statuses


def test_another_problems_solution_is_left_alone(node):
    files = {"suite.py": PROBLEM, "2_Tanh.py": PROBLEM, "2_Tanh_new.py": SOLUTION.format(least=-1)}
    job, _ = run(node, "test", source={"files": files})
    assert (job.state, list(by_impl(job))) == ("passed", ["reference"])


def test_two_candidate_solutions_are_ambiguous(node):
    files = {"suite.py": PROBLEM, "a.py": SOLUTION.format(least=0), "b.py": SOLUTION.format(least=0)}
    assert "several files define ModelNew (a.py, b.py)" in run(node, source={"files": files})[0].error.message


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Suite("s", {"n": []}), "parameter 'n' needs one or more"),
        (lambda: Suite("s", {"shape": [(1, 2)]}), "parameter 'shape' needs one or more"),
        (lambda: Suite("s", {"device": ["cpu"]}), "cannot be named 'device'"),
        (lambda: Suite("s", tolerance=1), "tolerance 1 is not between"),
        (lambda: Suite("s").impl(print), "needs a name"),
        (lambda: Suite("s", writes=["out"]).written_positions(lambda x, y: None), "the reference takes x, y"),
    ],
)
def test_an_authors_mistake_is_named(mistake, words):
    with pytest.raises((ValueError, TypeError), match=words):
        mistake()


def test_a_misspelt_cpu_parameter_is_named():
    with pytest.raises(ValueError, match="`cpu_params` names 'bacth'"):
        Suite("s", {"batch": [4096]}, cpu_params={"bacth": [16]})
