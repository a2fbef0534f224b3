"""Fetches and builds one version of the code under test, with no GPU and no lease."""

import re
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelyard.builder import project_gpu
from kernelyard.builder.cache import cache_key
from kernelyard.builder.project_inputs import outline_digest
from kernelyard.builder.toolkits import BUILD_VARIABLES
from kernelyard.errors import blame
from kernelyard.run.compile_caches import cache_variables, private_cache, shared_cache_variables
from kernelyard.run.environment import build_variables, passed_variables
from kernelyard.run.events import Emit, Learned, Noted
from kernelyard.run.workers import CodeVersion, Launcher
from kernelyard.schema import Device, ErrorKind, Source
from kernelyard.settings import Settings
from kernelyard.sources import fetch


@dataclass(frozen=True)
class Builder:
    launcher: Launcher
    settings: Settings
    device: Device
    """Names the architecture to build for. The lease may be on another GPU like it."""
    uploads: Path
    held: ExitStack
    """Lasts as long as the job."""
    emit: Emit
    variables: dict[str, str] = field(default_factory=dict)
    """A task's own, which count as the source's and replace them."""
    _facts: dict[str, dict[str, Any]] = field(default_factory=dict)

    def build(self, name: str, source: Source | None) -> CodeVersion:
        tree, cache_dir = self.launcher.job_dir / name, self.settings.cache_dir
        tree.mkdir()
        env = passed_variables(self.settings) | _device_variables(self.device)
        env |= shared_cache_variables(cache_dir) | self.variables
        version = CodeVersion(name, tree, env, writable=(cache_dir,))
        if not source:
            return self._with_cache(version, "built in") if self._isolates else version
        source = source.model_copy(update={"env": source.env | self.variables})
        settings, log, check = self.settings, self.launcher.limits.log.path, self.launcher.limits.checkpoint
        try:
            fetched = fetch(source, tree, uploads=self.uploads, settings=settings, log=log, checkpoint=check)
        except OSError as error:
            raise blame(error, ErrorKind.SOURCE) from error
        changes = {"changes": "uncommitted"} if fetched.modified else {}
        self._learn(name, digest=fetched.digest, commit=fetched.commit, **changes)
        env |= {"KERNELYARD_MEMORY_LIMIT_MIB": str(settings.memory_limit_mib)} | source.env
        version = replace(
            version, env=env | {"KERNELYARD_SOURCE_DIR": str(tree)}, fresh=_affects_imports(source)
        )
        # The digest leaves out .git, whose settings can make git run any program.
        origin = [fetched.digest, source.upload, source.files] if self._isolates else fetched.digest
        has_project = any((tree / file).exists() for file in ("setup.py", "pyproject.toml"))
        if has_project or source.build or source.requirements:
            version = self._build_project(version, source, origin)
        return self._with_cache(version, origin, _settings_of(source))

    def running(self, version: CodeVersion, code: object) -> CodeVersion:
        """The version, for a job that runs code from outside its source, such as a command.

        Where sources are kept apart, that code must not reach the caches of the source's other jobs.
        """
        if not (self._isolates and version.cache):
            return version
        return self._with_cache(version, version.cache.name.partition("-")[0], code)

    def add_cost(self, name: str, seconds: float, counts: dict[str, int]) -> None:
        """Of one step of a version's build: its project, or what its suite loads."""
        files = "; files compiled: {compiled}, reused: {reused}".format_map(counts) if counts else ""
        self.emit(Noted(f"built the {name} in {seconds:.1f} s{files}"))
        so_far, step = self._facts[name], {"build_s": seconds, **counts}
        self._learn(name, **{key: round(so_far.get(key, 0) + value, 1) for key, value in step.items()})

    def _learn(self, name: str, **facts: object) -> None:
        self._facts[name] = self._facts.get(name, {}) | facts
        self.emit(Learned({name: self._facts[name]}))

    @property
    def _isolates(self) -> bool:
        return self.settings.runner == "docker" and not self.settings.docker_shared_cache

    def _hold(self, kind: str, *key: object) -> Path:
        place = [self.device.arch, self.launcher.runner.describe()]
        return self.held.enter_context(private_cache(self.settings.cache_dir, cache_key(key, place), kind))

    def _with_cache(self, version: CodeVersion, *key: object) -> CodeVersion:
        cache = self._hold("torch-extensions", *key)
        version = self._confined(version, cache)
        return replace(version, env=version.env | cache_variables(cache), cache=cache)

    def _confined(self, version: CodeVersion, folder: Path) -> CodeVersion:
        """Where sources are kept apart, this folder is all the cache that the version's workers have."""
        if not self._isolates:
            return version
        return replace(version, env=version.env | shared_cache_variables(folder / ".all"), writable=(folder,))

    def _build_project(self, version: CodeVersion, source: Source, origin: object) -> CodeVersion:
        self.emit(Noted(f"building the {version.name}"))
        start = time.monotonic()
        # Sources that differ only in their Python files take turns in one folder, unless they are kept apart.
        content = origin if self._isolates else outline_digest(version.tree)
        folder = self._hold("projects", content, _settings_of(source))
        builder = self._confined(version, folder)
        env = builder.env | cache_variables(folder / "loaded") | _gpu_answers(self.device)
        env = build_variables(self.settings) | env
        settings_only = source.model_copy(update={"files": source.files and {}})
        with self.launcher.start(replace(builder, env=env)) as worker:
            project = worker.ask("build_project", source=settings_only, digest=folder.name)
        if not project:
            return version
        self._learn(version.name, build="cached" if project["cached"] else "fresh")
        counts = {outcome: project[outcome] for outcome in ("compiled", "reused")}
        self.add_cost(version.name, time.monotonic() - start, counts)
        env = version.env | project["env"]
        return replace(version, env=env, python=project["python"], fresh=True, readable=(folder,))


def _settings_of(source: Source) -> list[object]:
    return [source.env, source.requirements, source.build]


def _target(device: Device) -> str:
    """As `load_kernels` picks it. Only sm_90a has wgmma, and it runs on every GPU that sm_90 runs on."""
    return "sm_90a" if device.arch == "sm_90" else device.arch


def _device_variables(device: Device) -> dict[str, str]:
    variables = {"KERNELYARD_BACKEND": device.vendor}
    if device.vendor == "cuda":
        variables["TORCH_CUDA_ARCH_LIST"] = re.sub(r"sm_(\d+)(\d)", r"\1.\2", _target(device))
    elif device.vendor == "rocm":
        variables["PYTORCH_ROCM_ARCH"] = device.arch
    return variables


def _gpu_answers(device: Device) -> dict[str, str]:
    if device.vendor == "cpu":
        return {}
    return {
        project_gpu.VARIABLE: device.model_dump_json(include={"name", "vendor", "arch", "memory_mib"}),
        "KERNELYARD_BUILD_ARCH": _target(device),
    }


def _affects_imports(source: Source) -> bool:
    return bool(source.env.keys() - BUILD_VARIABLES)
