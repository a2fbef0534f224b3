"""Builds a source that is a real project, or that needs packages, against the node's own torch."""

import os
import shutil
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from kernelyard.builder.cache import build_once, cache_entry, cache_key
from kernelyard.builder.project_env import Environment, node_sites
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.errors import BuildError, problems
from kernelyard.schema import Source

_BUILD_VARIABLES = (
    *("KERNELYARD_BACKEND", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH"),
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "PYTHONPATH"),
)


class Project(BaseModel):
    python: str
    """The interpreter for this source's workers."""
    env: dict[str, str]
    """Variables to add to theirs."""
    cached: bool


class _Project(TypedDict, total=False):
    dependencies: list[str]


class _BuildSystem(TypedDict, total=False):
    requires: list[str]


_Pyproject = TypedDict(
    "_Pyproject", {"project": _Project, "build-system": _BuildSystem, "tool": dict[str, Any]}, total=False
)


def build_project(tree: Path, source: Source, digest: str) -> Project | None:
    """Leaves `tree` holding the built copy. Returns None if there is nothing to build or install."""
    pyproject: _Pyproject = {} if source.build else _read_pyproject(tree)
    packaged = not source.build and _is_packaged(tree, pyproject)
    requirements = source.requirements + pyproject.get("project", {}).get("dependencies", [])
    if not (source.build or packaged or requirements):
        return None
    key = cache_key(digest, source.env, source.requirements, source.build, _node())
    entry = cache_entry("projects", key)
    environment, built = Environment(entry / "venv"), entry / "tree"

    def build(_: Path) -> None:
        shutil.copytree(tree, built, symlinks=True)
        # Setuptools goes by modification times, so it could take an uploaded binary for a fresh one.
        for stale in [*built.glob("build/lib.*/"), *built.glob("build/temp.*/")]:
            shutil.rmtree(stale, ignore_errors=True)
        environment.create()
        environment.install(requirements, built)
        if source.build:
            environment.run(source.build, built)
        elif packaged:
            _install_package(built, pyproject, environment)
        _complete_in_place(built, environment)
        shutil.rmtree(built / ".git", ignore_errors=True)  # Another commit may have the same content.

    cached = build_once(entry, build)
    _replace_contents(tree, built)
    return Project(python=environment.python, env=environment.variables(), cached=cached)


def _read_pyproject(tree: Path) -> _Pyproject:
    try:
        tables = tomllib.loads((tree / "pyproject.toml").read_text("utf-8-sig"))
        return TypeAdapter(_Pyproject).validate_python(tables)
    except FileNotFoundError:
        return {}
    except ValidationError as invalid:
        raise BuildError(f"pyproject.toml: {problems(invalid)}") from invalid
    except ValueError as error:
        raise BuildError(f"pyproject.toml: {error}") from error


def _is_packaged(tree: Path, pyproject: _Pyproject) -> bool:
    """A bare [project] table beside loose scripts only lists their dependencies, and pip would refuse it."""
    if (tree / "setup.py").is_file() or "build-system" in pyproject:
        return True
    return "project" in pyproject and ("setuptools" in pyproject.get("tool", {}) or (tree / "src").is_dir())


def _node() -> list[object]:
    """All about this machine that a build depends on."""
    packages = [sorted(map(str, Path(site).glob("*.*-info"))) for site in node_sites()]
    facts: list[object] = [sys.version, packages, [os.environ.get(name) for name in _BUILD_VARIABLES]]
    if compiler := shutil.which(os.environ.get("CXX", "c++")):
        status = Path(compiler).stat()
        facts.append((compiler, status.st_size, int(status.st_mtime)))
    for backend in ("cuda", "rocm"):
        with suppress(BuildError):
            facts.append(find_toolkit(backend).fingerprint())
    return facts


def _install_package(tree: Path, pyproject: _Pyproject, environment: Environment) -> None:
    shutil.rmtree(tree / "build/lib", ignore_errors=True)
    environment.install(pyproject.get("build-system", {}).get("requires", []), tree)
    environment.pip_install(["--verbose", "--no-deps", "."], tree)
    if "dependencies" not in pyproject.get("project", {}):
        packages = _installed_from(tree, environment)
        environment.install([line for package in packages for line in package.requires or ()], tree)


def _installed_from(tree: Path, environment: Environment) -> Iterator[metadata.Distribution]:
    for package in metadata.distributions(path=[str(environment.site)]):
        if tree.resolve().as_uri() in (package.read_text("direct_url.json") or ""):
            yield package


def _complete_in_place(tree: Path, environment: Environment) -> None:
    """Copies what was built into the tree's own packages, which hide the installed ones on sys.path."""
    products = [
        (file.relative_to(root), file) for root in tree.glob("build/lib.*/") for file in root.rglob("*")
    ] + [
        (Path(name), environment.site / name)
        for package in _installed_from(tree, environment)
        for name in package.files or ()
        if ".." not in name.parts
    ]
    package_roots = (tree, tree / "src", tree / "python")
    for name, product in products:
        if not product.is_file() or "__pycache__" in name.parts:
            continue
        extension = next(filter(name.name.endswith, EXTENSION_SUFFIXES), None)
        if len(name.parts) == 1:
            roots = [tree] if extension else []
        else:
            roots = [root for root in package_roots if (root / name.parts[0]).is_dir()]
        for target in (root / name for root in roots):
            if extension:  # One that came with the source is stale, and under another suffix it could win.
                for suffix in EXTENSION_SUFFIXES:
                    target.with_name(name.name.removesuffix(extension) + suffix).unlink(missing_ok=True)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(product, target)


def _replace_contents(tree: Path, built: Path) -> None:
    """Keeps the directory itself, which is a worker's working directory, and its .git."""
    for path in tree.iterdir():
        if path.is_symlink() or not path.is_dir():
            path.unlink()
        elif path.name != ".git":
            shutil.rmtree(path)
    shutil.copytree(built, tree, symlinks=True, dirs_exist_ok=True)
