"""What is sent for a problem of SOL-ExecBench or flashinfer-bench."""

import os
import shutil
from pathlib import Path

from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.problems.files import definition_in, read_problem


def find_problem(suite: str | None, source: str | None) -> Path | None:
    """The file that the suite names, if that is a problem's. A folder stands for its one definition."""
    if not suite or suite in BUILT_IN:
        return None
    for path in (Path(source or ".").expanduser() / suite, Path(suite).expanduser()):
        path = path.parent.resolve() / path.name  # A file may be a link, as in a hub's cache.
        if path.is_dir():
            return definition_in(path.resolve())
        if path.is_file() and path.suffix == ".json":
            return path
    return None


def gather_problem(path: Path, folder: Path) -> str:
    """Copies the problem's own files, and gives its path among them.

    The repository around a problem is often a project that would be built, or a data set of gigabytes.
    Paths stay as they are from the working directory, so that history tells each definition.json apart.
    """
    problem = read_problem(path)
    named = {given.path for workload in problem.workloads for given in workload.inputs.values() if given.path}
    stored = {name: found for name in named if (found := problem.find_tensors(name))}
    here = Path.cwd().resolve()
    base = here if problem.root.is_relative_to(here) else problem.root.parent
    targets = {folder / file.relative_to(base): file for file in problem.files}
    for name, found in stored.items():
        target = Path(os.path.normpath(folder / problem.root.relative_to(base) / name))
        if target.is_relative_to(folder):  # The node must have any other itself.
            targets[target] = found
    for target, file in targets.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    return path.relative_to(base).as_posix()
