"""Finds and reads a problem's files.

They lie in one folder, as SOL-ExecBench keeps them, or anywhere under the folders `definitions`, `workloads`
and `solutions` of a data set, as flashinfer-bench does.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from kernelyard.errors import Refused, problems
from kernelyard.suites.json_values import json_values
from kernelyard.suites.problems.schema import Definition, Solution, Workload

M = TypeVar("M", bound=BaseModel)
DATA_VARIABLES = ("FLASHINFER_TRACE_DIR", "FIB_DATASET_PATH")


@dataclass
class Problem:
    root: Path
    """Its folder, or its data set's."""
    definition: Definition
    named: Solution | None
    """The solution whose file was named, if one was."""
    workloads: list[Workload] = field(default_factory=list)
    solutions: list[Solution] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """Those that it was read from."""

    def find_tensors(self, path: str) -> Path | None:
        """A workload's path starts at its data set, or at a repository around it."""
        root, parts = self.root.absolute(), Path(path).parts
        places = [folder / path for folder in (root, *root.parents)]
        folders = [root, *(Path(os.environ[name]) for name in DATA_VARIABLES if os.environ.get(name))]
        places += [folder.joinpath(*parts[start:]) for folder in folders for start in range(len(parts))]
        return next(filter(Path.is_file, places), None)


def definition_in(folder: Path) -> Path | None:
    found = [path for path in _files(folder, "definitions", "*.json") if _has(path, "axes")]
    if len(found) > 1:
        raise Refused(f"{folder} has {len(found)} problems; name the file of one, such as {found[0]}")
    return found[0] if found else None


def read_problem(path: Path) -> Problem:
    """`path` is a definition, which comes with all of its solutions, or one solution."""
    root = next((p.parent for p in path.parents if p.name in ("definitions", "solutions")), path.parent)
    root = root if (root / "definitions").is_dir() or (root / "definition.json").is_file() else path.parent
    if _has(path, "spec"):
        named = _read(Solution, path)
        definition_path = _definition_of(named, root)
        problem = Problem(root, _read(Definition, definition_path), named, files=[definition_path])
        _add_solution(problem, path)
    elif _has(path, "axes"):
        problem = Problem(root, _read(Definition, path), None, files=[path])
        for solution_path in _solutions_of(problem):
            _add_solution(problem, solution_path)
    else:
        raise Refused(f"{path} is neither a definition, which has `axes`, nor a solution, which has `spec`")
    _add_workloads(problem)
    return problem


def _definition_of(solution: Solution, root: Path) -> Path:
    for path in _files(root, "definitions", "*.json", naming=solution.definition):
        if _has(path, "axes") and _json(path).get("name") == solution.definition:
            return path
    if (root / "definition.json").is_file():  # SOL-ExecBench does not compare the names.
        return root / "definition.json"
    raise Refused(f"{solution.name} solves {solution.definition}, whose definition is not in {root}")


def _solutions_of(problem: Problem) -> Iterator[Path]:
    name, alone = problem.definition.name, problem.files[0].name == "definition.json"
    for path in _files(problem.root, "solutions", "*.json", naming=None if alone else name):
        if _has(path, "spec") and (alone or _json(path).get("definition") == name):
            yield path


def _add_solution(problem: Problem, path: Path) -> None:
    solution = _read(Solution, path)
    for source in solution.sources:
        if source.content is None or (not source.content and (path.parent / source.path).is_file()):
            source.content = _text(path.parent / source.path)
            problem.files.append(path.parent / source.path)
    if solution.name in ("reference", *(other.name for other in problem.solutions)):
        solution.name = f"{solution.name} ({path.relative_to(problem.root).as_posix()})"
    problem.solutions.append(solution)
    problem.files.append(path)


def _add_workloads(problem: Problem) -> None:
    name, found = problem.definition.name, {}
    paths = _files(problem.root, "workloads", "*.jsonl")
    for path in [path for path in paths if path.stem in (name, "workload", "workloads")] or paths:
        for line, value in json_values(path, _text(path)):
            wrapped = isinstance(value, dict) and isinstance(value.get("workload"), dict)
            if wrapped and value.get("definition", name) != name:
                continue
            given = value["workload"] | {"flashinfer": True} if wrapped else value
            workload = _parsed(Workload, given, f"{path}, line {line}")
            if missing := problem.definition.missing_axes(workload.axes):
                raise Refused(f"{path}, line {line}: the axis {missing[0]} has no value")
            found[workload.model_dump_json()] = workload
            problem.files += [path] if path not in problem.files else []
    if not found:
        raise Refused(f"no .jsonl file in {problem.root} has a workload of {name}")
    problem.workloads = list(found.values())


def _files(root: Path, kind: str, pattern: str, naming: str | None = None) -> list[Path]:
    """`naming` spares the parsing of a large data set's other files."""
    paths = sorted((root / kind).rglob(pattern) if (root / kind).is_dir() else root.glob(pattern))
    paths = [path for path in paths if path.is_file() and not path.name.startswith(".")]
    return [path for path in paths if not naming or naming.encode() in path.read_bytes()]


def _has(path: Path, key: str) -> bool:
    """A file that has the word but cannot be parsed is refused, since it may be what was meant to run."""
    return f'"{key}"' in _text(path) and key in _json(path)


def _read(model: type[M], path: Path) -> M:
    return _parsed(model, _json(path), str(path))


def _parsed(model: type[M], value: Any, where: str) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        raise Refused(f"{where}: {problems(invalid)}") from None


def _json(path: Path) -> dict[str, Any]:
    values = [value for _, value in json_values(path, _text(path))]
    return values[0] if len(values) == 1 and isinstance(values[0], dict) else {}


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text") from None
