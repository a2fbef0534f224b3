"""One version of the code under test, the candidate or the baseline: its tree, its build and its workers."""

import itertools
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kernelyard.builder import Build, default_target, find_extension
from kernelyard.builder.cache import cache_key
from kernelyard.errors import JobStopped
from kernelyard.gpus import Lease
from kernelyard.run.compile_caches import cache_variables, clear_stale_locks, private_cache
from kernelyard.run.control import Control
from kernelyard.run.runners.base import STEADY_HEAP, Launch, Runner
from kernelyard.run.workers import Worker
from kernelyard.schema import Device, Error, ErrorKind, Source, State
from kernelyard.sources import fetch
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.worker.protocol import RowFailed


class BaselineBroken(Exception):
    """The baseline cannot be built or run. The candidate is then measured alone."""


class WorkerLost(RowFailed):
    """An implementation took its worker with it. Only its own row fails."""

    def __init__(self, kind: ErrorKind, detail: str, message: str) -> None:
        super().__init__("raised", detail, fatal=True)
        self.error = Error(kind=kind, message=message)


class Side:
    def __init__(
        self,
        name: str,
        source: Source | None,
        job_dir: Path,
        device: Device,
        runner: Runner,
        control: Control,
        held: ExitStack,
    ) -> None:
        """`device` names the architecture to build for. The lease may be on another GPU like it."""
        self.name = name
        self.tree = job_dir / name
        self.facts: dict[str, Any] = {}
        self._source = source
        self._device = device
        self._runner = runner
        self._control = control
        self._held = held
        self._cache: Path | None = None
        self._python: str | None = None
        self._env = _job_variables(device, control.settings.cache_dir) | (source.env if source else {})
        self._numbers = itertools.count()

    def build(self, uploads: Path, suite_from: "Side | None" = None) -> dict[str, Any]:
        """Everything that needs no GPU. Gives entries for the job's `environment`."""
        request = self._control.job.request
        with self.blamed():
            if self._source:
                self._build_source(self._source, uploads)
            else:
                self.tree.mkdir()
            if request.pytest is not None:
                return {}
            if request.suite not in BUILT_IN:
                self._find_suite(request.suite, suite_from)
            if self._device.vendor == "cpu":
                return {}
            if build := self._extension_at_hand():
                return {"toolkit": build.toolkit_version}
            with self.start() as worker:
                built: dict[str, Any] = worker.ask("build", suite=request.suite, impls=request.impls)
            return built

    @property
    def installs(self) -> bool:
        """Whether it has packages of its own, once it is built."""
        return self._python is not None

    @contextmanager
    def blamed(self, doing: str = "") -> Iterator[None]:
        """`doing` names the row at work, if one is. Sets a row's faults and a baseline's apart."""
        try:
            yield
        except JobStopped as stop:
            message = f"{stop} ({doing})" if doing else str(stop)
            ends_both = stop.kind in (ErrorKind.TIMEOUT, ErrorKind.LOG) or stop.kind.state is State.ERROR
            if stop.kind in (ErrorKind.CRASH, ErrorKind.MEMORY) and doing:
                raise WorkerLost(stop.kind, str(stop), message) from stop
            if self.name == "baseline" and not ends_both:
                raise BaselineBroken(f"{stop.kind}: {message}") from stop
            raise JobStopped(stop.kind, message) from stop

    def _extension_at_hand(self) -> Build | None:
        """Saves a quick job the start of a worker, where that would only look in the same cache."""
        if self._source or self._control.settings.runner != "process":
            return None
        build = find_extension(default_target(self._device.vendor, [self._device.arch]))
        # Code for an older GPU would run, but slower than what the worker can compile.
        return build if build and self._device.arch in build.archs else None

    def _build_source(self, source: Source, uploads: Path) -> None:
        control = self._control
        fetched = fetch(
            source,
            self.tree,
            uploads=uploads,
            settings=control.settings,
            log=control.log,
            checkpoint=control.checkpoint,
        )
        self.facts |= {"digest": fetched.digest, "commit": fetched.commit}
        if fetched.modified:
            self.facts["changes"] = "uncommitted"
        key = cache_key(fetched.digest, source.env, source.requirements, source.build, self._device.arch)
        self._cache = self._held.enter_context(private_cache(control.settings.cache_dir, key))
        self._env |= cache_variables(self._cache)
        has_project = any((self.tree / name).exists() for name in ("setup.py", "pyproject.toml"))
        if has_project or source.build or source.requirements:
            control.note(f"building the {self.name}")
            settings_only = source.model_copy(update={"files": source.files and {}})
            with self.start() as worker:
                project = worker.ask("build_project", source=settings_only, digest=fetched.digest)
            if project:
                self._python = project["python"]
                self._env |= project["env"]
                self.facts["build"] = "cached" if project["cached"] else "fresh"

    def _find_suite(self, suite: str, suite_from: "Side | None") -> None:
        path = self.tree / suite
        if path.is_file():
            return
        if suite_from:
            self._control.note(f"the {self.name} has no {suite}, so it runs the {suite_from.name}'s")
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(suite_from.tree / suite, path)
            return
        found = [
            file.relative_to(self.tree).as_posix() for file in itertools.islice(self.tree.rglob("*.py"), 20)
        ]
        raise JobStopped(
            ErrorKind.SUITE, f"the source has no {suite}; it has: {', '.join(found) or 'no .py file'}"
        )

    def start(self, lease: Lease | None = None) -> Worker:
        """A worker on the leased device or, with no lease, one that builds."""
        if self._cache:
            clear_stale_locks(self._cache)
        job_dir, socket = self.tree.parent, f"{self.name[0]}{next(self._numbers)}.sock"
        times_on_cpu = lease and lease.device.vendor == "cpu" and self._control.job.kind == "bench"
        heap = STEADY_HEAP if times_on_cpu else {}
        launch = Launch(
            address=rf"\\.\pipe\{job_dir.name}-{socket}"
            if sys.platform == "win32"
            else str(job_dir / socket),
            job_dir=job_dir,
            cwd=self.tree,
            log=self._control.log,
            gpu=lease.device if lease and lease.lock else None,
            building=lease is None,
            env=heap | self._env | (lease.environment() if lease else {}),
            python=self._python,
            fresh=bool(self._python or (self._source and self._source.env)),
        )
        return Worker(self._runner, launch, self._control)


def _job_variables(device: Device, cache_dir: Path) -> dict[str, str]:
    variables = {
        "KERNELYARD_BACKEND": device.vendor,
        "KERNELYARD_CACHE_DIR": str(cache_dir),
        "TRITON_CACHE_DIR": str(cache_dir / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache_dir / "inductor"),
    }
    if device.vendor == "cuda":
        digits = device.arch.removeprefix("sm_")
        variables["TORCH_CUDA_ARCH_LIST"] = f"{digits[:-1]}.{digits[-1]}"
    elif device.vendor == "rocm":
        variables["PYTORCH_ROCM_ARCH"] = device.arch
    return variables
