"""Builds a source that is a real project, or that needs packages, against the node's own torch."""

import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from kernelyard.builder import project_gpu
from kernelyard.builder.cache import cache_entry, cache_key, content_digest
from kernelyard.builder.compiler_wrapper import COMPILER_VARIABLES, SEARCH_VARIABLES, identity
from kernelyard.builder.project_env import Environment, node_sites
from kernelyard.builder.project_inputs import (
    Journal,
    is_compiled,
    named_inputs,
    outline_digest,
    seldom_built,
    source_files,
    stamps,
    untouched,
    values_digest,
)
from kernelyard.builder.stand_ins import compilers, wrap_build
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.errors import BuildError, problems
from kernelyard.schema import Source

_BUILD_VARIABLES = re.compile(
    r"KERNELYARD_BACKEND|TORCH_CUDA_ARCH_LIST|PYTORCH_(ROCM_ARCH|NVCC)|CC|CXX|(C|CXX|CPP|LD|CUDA|HIP)FLAGS"
    r"|(CUDA|HIP)(HOST)?CXX|CUDAARCHS|CMAKE_.*|CUDA_(HOME|PATH)|PYTHONPATH|PKG_CONFIG_PATH|LDLIBS"
    rf"|{'|'.join(SEARCH_VARIABLES)}|{COMPILER_VARIABLES.pattern}"
)
_LONG_AGO = 1e9  # In 2001, since a wheel can hold no file from before 1980.


class Project(BaseModel):
    python: str
    """The interpreter for this source's workers."""
    env: dict[str, str]
    """Variables to add to theirs."""
    cached: bool
    """Whether nothing at all was run."""
    compiled: int = 0
    reused: int = 0
    """The files whose objects came from an earlier build."""


class _Record(BaseModel):
    """What a finished build depended on."""

    key: str
    opened: dict[str, str]
    """The digests of those seldom built files that it did open."""
    node_files: dict[str, str]
    """The stamps of the headers, libraries and compilers that it used, and of the files that it names."""
    variables: list[str]
    """Those that it may have read."""
    values: str
    objects: int

    def holds(self, key: str, tree: Path) -> bool:
        return (
            self.key == key
            and all(content_digest([tree / name]) == digest for name, digest in self.opened.items())
            and stamps(self.node_files) == self.node_files
            and values_digest(self.variables) == self.values
        )


class _Project(TypedDict, total=False):
    dependencies: list[str]


class _BuildSystem(TypedDict, total=False):
    requires: list[str]


_Pyproject = TypedDict(
    "_Pyproject", {"project": _Project, "build-system": _BuildSystem, "tool": dict[str, Any]}, total=False
)


def build_project(tree: Path, source: Source, digest: str) -> Project | None:
    """Leaves `tree` holding the built copy. Returns None if there is nothing to build or install.

    `digest` names the folder to build in. The project runs from there too, so the caller holds it alone.
    """
    pyproject: _Pyproject = {} if source.build else _read_pyproject(tree)
    packaged = not source.build and _is_packaged(tree, pyproject)
    requirements = source.requirements + pyproject.get("project", {}).get("dependencies", [])
    if not (source.build or packaged or requirements):
        return None
    entry, setting = cache_entry("projects", digest), cache_key(source.env, _node(tree))
    built, record_file = entry / "tree", entry / "built.json"
    key, loose = (
        cache_key(outline_digest(tree), source.requirements, source.build, setting),
        seldom_built(tree),
    )

    def build(journal: Journal) -> _Record:
        _copy_source(tree, entry)
        environment = Environment(entry / "venv", _build_variables(entry) | journal.variables(), setting)
        environment.create()
        with untouched(built, loose) as spared:
            environment.install(requirements, built)
            if source.build:
                environment.run(source.build, built)
            elif packaged:
                _install_package(built, pyproject, environment)
            _complete_in_place(built, environment)
        shutil.rmtree(built / ".git", ignore_errors=True)  # Another commit may have the same content.
        used = [tree / name for name in source_files(tree) if name not in spared]
        variables, paths = named_inputs(source.build or "", used)
        return _Record(
            key=key,
            opened={str(name): content_digest([tree / name]) for name in loose if name not in spared},
            node_files=journal.stamps_outside(entry, paths),
            variables=variables,
            values=values_digest(variables),
            objects=journal.count("compiled") + journal.count("reused"),
        )

    record, compiled = _read_record(record_file), 0
    if record and record.holds(key, tree):
        cached = True
        _bring_up_to_date(built, tree, [name for name in loose if str(name) not in record.opened])
    else:
        cached = False
        entry.parent.mkdir(parents=True, exist_ok=True)
        record_file.unlink(missing_ok=True)
        # A job with the same source waits here, and then finds the objects in ccache.
        with FileLock(entry.with_name(f"{key}.building")), tempfile.TemporaryDirectory() as scratch:
            journal = Journal(Path(scratch))
            record, compiled = build(journal), journal.count("compiled")
        record_file.write_text(record.model_dump_json())
    _replace_contents(tree, built)
    environment = Environment(entry / "venv")
    counts = {"compiled": compiled, "reused": record.objects - compiled}
    return Project(python=environment.python, env=environment.variables(), cached=cached, **counts)


def _read_record(file: Path) -> _Record | None:
    with suppress(OSError, ValidationError):
        return _Record.model_validate_json(file.read_bytes())
    return None


def _copy_source(tree: Path, entry: Path) -> None:
    """Every build starts clean, since Make and setuptools go by modification times. ccache makes it quick."""
    shutil.rmtree(entry, ignore_errors=True)
    shutil.copytree(tree, entry / "tree", symlinks=True)
    for uploaded in [*entry.glob("tree/build/lib.*/"), *entry.glob("tree/build/temp.*/")]:
        shutil.rmtree(uploaded, ignore_errors=True)
    # What its author built may have come with it, and an upload keeps no times.
    for file in map((entry / "tree").joinpath, source_files(entry / "tree")):
        if file.name == "CMakeCache.txt" and file.with_name("CMakeFiles").is_dir():
            file.unlink()  # CMake refuses one from another folder.
        elif is_compiled(file):
            os.utime(file, (_LONG_AGO, _LONG_AGO))


def _bring_up_to_date(built: Path, tree: Path, unopened: list[Path]) -> None:
    """An editable install, or a path that CMake recorded, leads to these copies and not to the job's."""
    for name in unopened:
        if name.parts[0] != ".git" and content_digest([built / name]) != content_digest([tree / name]):
            shutil.rmtree(built / name.parent / "__pycache__", ignore_errors=True)
            shutil.copy2(tree / name, built / name)


def _build_variables(entry: Path) -> dict[str, str]:
    # ccache makes paths relative only within `entry`, and scikit-build compiles in a temporary folder.
    (entry / "tmp").mkdir()
    variables = wrap_build(entry, entry / "tree") | {"TMPDIR": str(entry / "tmp")}
    if arch := os.environ.get("KERNELYARD_BUILD_ARCH"):
        name = "HCC_AMDGPU_TARGET" if arch.startswith("gfx") else "CUDAARCHS"  # hipcc's default, and CMake's.
        variables[name] = os.environ.get(name, arch.removeprefix("sm_"))
    return variables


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


def _node(tree: Path) -> list[object]:
    """All about this machine that a build depends on, and that is known before it runs."""
    packages = [sorted(map(str, Path(site).glob("*.*-info"))) for site in node_sites()]
    variables = {name: value for name, value in os.environ.items() if _BUILD_VARIABLES.fullmatch(name)}
    programs = {name: identity(path) for name, path in compilers(tree).items()}
    facts: list[object] = [sys.version, packages, variables, programs, os.environ.get(project_gpu.VARIABLE)]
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
