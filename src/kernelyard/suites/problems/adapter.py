"""A problem as a suite: a case for each workload, and `reference` and each solution as implementations."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from kernelyard.errors import BuildError, Refused
from kernelyard.schema import Case
from kernelyard.suites.problems.comparing import compare, outputs_of
from kernelyard.suites.problems.files import Problem
from kernelyard.suites.problems.inputs import dtype_of, make_inputs
from kernelyard.suites.problems.programs import load_reference, load_solution
from kernelyard.suites.problems.schema import Solution, Workload
from kernelyard.suites.suite import Function, Skip, Suite


def adapt(problem: Problem) -> Suite:
    definition = problem.definition
    if definition.op_type == "sampling" or definition.name.startswith("dsa_topk_indexer"):
        raise Refused(
            f"{definition.name} has many right answers, so its reference cannot judge a solution: "
            "write a suite with a @suite.check"
        )
    # A build sees no GPU, but is told which the job will get.
    backend = os.environ.get("KERNELYARD_BACKEND", "cpu")
    if problem.named and not _can_run(problem.named, backend):
        raise Refused(f"{problem.named.name} needs a GPU")
    module = load_reference(definition)
    for name in filter(None, ["run", definition.custom_inputs_entrypoint]):
        if not hasattr(module, name):
            raise Refused(f"the reference of {definition.name} does not define {name}")
    custom = vars(module).get(definition.custom_inputs_entrypoint or "")
    parts = _Parts(problem, list(_cases(problem)), module.run, custom)

    suite = Suite(definition.name, cases=parts.cases, writes=parts.destinations)
    suite.inputs(parts.inputs)
    returning: dict[str, Any] = {"reference": parts.returning(module.run), "check": parts.check_returned}
    returning["scratch"] = parts.destinations
    writing: dict[str, Any] = {"reference": parts.write_reference, "check": parts.check_written}
    suite.impl("reference", **returning)(returning["reference"])
    for solution in problem.solutions:
        load = _loader(solution, backend, alone=len(problem.solutions) == 1)
        if solution.spec.destination_passing_style:
            suite.setup(solution.name, **writing)(load)
        else:
            suite.setup(solution.name, **returning)(partial(lambda load: parts.returning(load()), load))
    return suite


@dataclass(frozen=True)
class _Parts:
    """A suite's functions. Their arguments end with the outputs if any solution writes into those."""

    problem: Problem
    cases: list[Case]
    run: Function
    custom: Function | None

    @property
    def destinations(self) -> list[int]:
        definition = self.problem.definition
        needed = any(solution.spec.destination_passing_style for solution in self.problem.solutions)
        return [len(definition.inputs) + n for n in range(len(definition.outputs)) if needed]

    def inputs(self, device: torch.device, **case: Any) -> list[Any]:
        definition, workload = self.problem.definition, self._workload(case)
        sizes = definition.sizes(case)
        values = make_inputs(self.problem, workload, sizes, self.custom, device)
        outputs = definition.outputs.values() if self.destinations else ()
        return values + [
            torch.zeros(each.sized(sizes), dtype=dtype_of(each), device=device) for each in outputs
        ]

    def returning(self, function: Function) -> Function:
        count = len(self.problem.definition.inputs)
        return lambda *arguments: function(*arguments[:count])

    def write_reference(self, *arguments: Any) -> None:
        count = len(self.problem.definition.inputs)
        results = outputs_of(self.run(*arguments[:count]), self.problem.definition)
        for destination, result in zip(arguments[count:], results, strict=True):
            destination.copy_(result)

    def check_returned(self, got: Any, want: Any, **case: Any) -> None:
        definition = self.problem.definition
        compare(outputs_of(got, definition), outputs_of(want, definition), definition, self._workload(case))

    def check_written(self, written: Any, want_written: Any, **case: Any) -> None:
        ours, theirs = list(written.values()), list(want_written.values())
        compare(ours, theirs, self.problem.definition, self._workload(case))

    def _workload(self, case: dict[str, Any]) -> Workload:
        """A request's own case takes its scalars and tolerance from the workload that is most like it."""

        def likeness(pair: tuple[Case, Workload]) -> tuple[bool, int]:
            listed, _ = pair
            shared = sum(case.get(name) == value for name, value in listed.items())
            return "workload" in case and listed.get("workload") == case["workload"], shared

        return max(zip(self.cases, self.problem.workloads, strict=True), key=likeness)[1]


def _cases(problem: Problem) -> Iterator[Case]:
    """A workload's axes, and its id too where another has the same axes."""
    workloads = problem.workloads
    shapes = Counter(frozenset(workload.axes.items()) for workload in workloads)
    ids = [workload.uuid[:8] for workload in workloads]
    if len(set(ids)) < len(ids):
        ids = [workload.uuid for workload in workloads]
    if len(set(ids)) < len(ids):
        ids = [f"#{number}" for number in range(1, len(ids) + 1)]
    for id, workload in zip(ids, workloads, strict=True):
        case: Case = {name: workload.axes[name] for name in problem.definition.axes if name in workload.axes}
        yield case | {"workload": id} if shapes[frozenset(workload.axes.items())] > 1 else case


def _can_run(solution: Solution, backend: str) -> bool:
    interpreted = "triton" in solution.languages and os.environ.get("TRITON_INTERPRET") == "1"
    return backend != "cpu" or not solution.needs_gpu or interpreted


def _loader(solution: Solution, backend: str, alone: bool) -> Function:
    """C++ is compiled now, which is before the job has a GPU. Python is imported at its first set-up."""
    load = cache(partial(load_solution, solution, backend))
    failure: Exception | None = None
    if not _can_run(solution, backend):
        failure = Skip("needs a GPU")
    elif solution.compiled:
        try:
            load()
        except (BuildError, ImportError, ValueError) as error:
            if alone:
                raise
            failure = error  # The other solutions still run.

    def set_up() -> Function:
        if failure:
            raise failure
        return load()

    return set_up
