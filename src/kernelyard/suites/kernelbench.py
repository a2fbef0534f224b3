"""Runs a KernelBench problem, unchanged, as a suite with the implementations `reference` and `ModelNew`."""

import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from kernelyard.errors import Refused
from kernelyard.suites.flags import FLAGS
from kernelyard.suites.suite import Function, Suite
from kernelyard.suites.weights import Salts, build_alike, build_randomised

DEFINES_SOLUTION = re.compile(rb"^(\xef\xbb\xbf)?class\s+ModelNew\b", re.MULTILINE)


def is_problem(names: dict[str, Any]) -> bool:
    return {"Model", "get_inputs", "get_init_inputs"} <= names.keys()


def find_solution(problem: Path) -> Path | None:
    """The file beside the problem that defines ModelNew: the one named after it, or else after no other."""
    files = sorted(problem.parent.glob("*.py"))
    found = [path for path in files if DEFINES_SOLUTION.search(path.read_bytes())]
    others = set(files) - set(found)
    named = [path for path in found if _named_after(path, problem)]
    named = named or [path for path in found if not any(_named_after(path, other) for other in others)]
    if len(named) > 1:
        raise Refused(
            f"several files define ModelNew ({', '.join(path.name for path in named)}); "
            f"name the one to run {problem.stem}_new.py"
        )
    return named[0] if named else None


def _named_after(solution: Path, problem: Path) -> bool:
    return bool(re.match(rf"{re.escape(problem.stem)}[^A-Za-z0-9]", solution.stem))


def adapt(
    name: str, problem: dict[str, Any], solution: dict[str, Any] | Callable[[], dict[str, Any]]
) -> Suite:
    """Give a function that imports the solution, so that the flags which it sets stay its own."""
    suite = Suite(name)
    # The job shows this process one GPU, or none.
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # TF32 is PyTorch's default for convolutions. It would put the reference itself outside the tolerance.
    torch.backends.cudnn.allow_tf32 = False
    with FLAGS.of("ModelNew"):
        names = solution() if callable(solution) else solution

    def build(model_class: Any) -> torch.nn.Module:
        # Both models draw their weights from one seed, which is how KernelBench makes them equal.
        with torch.random.fork_rng():
            torch.manual_seed(0)
            arguments = problem["get_init_inputs"]()
            torch.manual_seed(0)
            model: torch.nn.Module = model_class(*arguments)
        return model

    def ready(model: torch.nn.Module) -> Function:
        call: Function = model.to(device).__call__
        return torch.no_grad()(call)

    build_original = partial(build, problem["Model"])
    solutions_salts: Salts = ()

    def original(salts: Salts) -> Function:
        return ready(build_randomised(build_original, salts=salts).model)

    def rewrite() -> Function:
        nonlocal solutions_salts
        model, solutions_salts = build_alike(build_original, partial(build, names["ModelNew"]))
        return ready(model)

    @suite.inputs
    def inputs() -> tuple[Any, ...]:
        with device:  # Drawing gigabytes on the CPU for each input set would take minutes.
            arguments = problem["get_inputs"]()
        return tuple(tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), arguments))

    oracle = cache(original)
    suite.reference(lambda *arguments: oracle(())(*arguments))
    suite.setup("reference")(lambda: original(()))
    if "ModelNew" in names:
        suite.setup("ModelNew", reference=lambda *arguments: oracle(solutions_salts)(*arguments))(rewrite)
    return suite
