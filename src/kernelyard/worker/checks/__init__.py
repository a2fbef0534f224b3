"""Whether an implementation is right. Importing this package alone does not import torch."""

from typing import Any

from kernelyard.suites.suite import Tolerance


def assert_close(got: Any, want: Any, tolerance: Tolerance | None = None) -> None:
    """Kernelyard's default comparison, for a suite's own check or a test. Raises AssertionError.

    `got` and `want` are tensors or numbers, or tuples, lists or dicts of them. `tolerance` is as in a Suite.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    from kernelyard.worker.checks.outputs import results_mismatch

    if problem := results_mismatch(got, want, tolerance):
        raise AssertionError(problem)
