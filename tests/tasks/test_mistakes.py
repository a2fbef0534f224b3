"""A mistake in a user's files fails the job, and names the cause. Only our own faults are errors."""

import errno

import pytest

from kernelyard.errors import blame
from kernelyard.schema import ErrorKind
from tests.jobs import run, source

MARKED = """[project]\nname = "a"\nversion = "1"\ndependencies = ["b; 'x' in extras"]"""


@pytest.mark.parametrize(
    ("files", "kind", "words"),
    [
        ({"pyproject.toml": '[project]\ndependencies = "numpy"'}, "build", "project.dependencies"),
        ({"pyproject.toml": "[project]\ndependencies = [1]"}, "build", "project.dependencies.0"),
        ({"pyproject.toml": 'project = "mine"'}, "build", "pyproject.toml: project"),
        ({"pyproject.toml": "tool = 1\n[project]"}, "build", "pyproject.toml: tool"),
        ({"pyproject.toml": '[build-system]\nrequires = "ninja"'}, "build", "build-system.requires"),
        ({"pyproject.toml": MARKED}, "build", "cannot be evaluated"),
        ({"pyproject.toml/x": ""}, "build", "Is a directory"),
    ],
)
def test_a_malformed_source_fails(node, files, kind, words):
    job, _ = run(node, "test", source={"files": source(add="pass")["files"] | files})
    assert (job.state, job.error.kind) == ("failed", kind)
    assert words in job.error.message


def test_a_baseline_that_cannot_take_the_suite_is_the_baselines_fault(node):
    job, _ = run(node, source=source(add="pass"), baseline={"files": {"suite.py/x": ""}})
    assert (job.state, job.error.kind) == ("failed", "baseline")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), FileNotFoundError(), KeyError("ours")])
def test_a_fault_of_the_machine_or_of_ours_is_an_error(fault):
    assert blame(fault, ErrorKind.BUILD).kind.state == "error"
