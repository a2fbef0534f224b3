"""From a request's `suite` to a Suite. This runs the suite's code, so only workers call it."""

import importlib
import importlib.util
import sys
from pathlib import Path

from kernelyard.errors import Refused
from kernelyard.suites import kernelbench
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.problems.adapter import adapt
from kernelyard.suites.problems.files import read_problem
from kernelyard.suites.suite import Suite


def load_suite(name: str) -> Suite:
    """A built-in suite's name, or a file's path from the working directory."""
    if name in BUILT_IN:
        built_in: Suite = importlib.import_module(f"kernelyard.suites.{name}").suite
        return built_in
    if name.endswith(".json"):
        return adapt(read_problem(Path(name)))
    path = Path(name).absolute()
    sys.path.insert(0, str(path.parent))
    names = _run_file(path)
    suites = {id(value): value for value in names.values() if isinstance(value, Suite)}
    if isinstance(named := names.get("suite"), Suite):
        return named
    if len(suites) == 1:
        return suites.popitem()[1]
    if suites:
        raise Refused(f"{name} has {len(suites)} suites; name the one to run `suite`")
    if kernelbench.is_problem(names):
        solution = kernelbench.find_solution(path) if "ModelNew" not in names else None
        return kernelbench.adapt(path.stem, names, lambda: _run_file(solution) if solution else names)
    raise Refused(f"{name} has no Suite, nor a KernelBench problem's Model, get_inputs and get_init_inputs")


def _run_file(path: Path) -> dict[str, object]:
    # Its own name could shadow the very library that it times, as a triton.py would.
    spec = importlib.util.spec_from_file_location(f"kernelyard_suite_{path.stem.replace('.', '_')}", path)
    assert spec and spec.loader, "suite paths end in .py"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)
