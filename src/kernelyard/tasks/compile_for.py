"""Compiles a suite's kernels for GPUs that need not be here, and runs none of them."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from kernelyard.errors import JobStopped, Refused, blame
from kernelyard.report.kernel_changes import kernel_changes
from kernelyard.report.wording import row_name
from kernelyard.run.events import Changed, Emit, Learned, RowEnded, Warned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import TARGET, Case, Device, Error, ErrorKind, Progress, Request, Row, SuiteInfo
from kernelyard.suites.selection import select_cases, select_impls
from kernelyard.tasks.suite import CheckSuite
from kernelyard.tasks.suite.verdict import BaselineBroken, blamed, judge
from kernelyard.worker.facts.targets import find_models

T = TypeVar("T")
DRY_RUN = "kernelyard.worker.facts.dry_run"


class CompileSuite(CheckSuite):
    leased = False
    runs_suite = True

    def validate(self, device: Device) -> None:
        if self.request.device.strip().lower() not in ("auto", "cpu"):
            raise Refused("compile_for uses no GPU, so leave out `device`")
        model, *_ = find_models(self.request.compile_for or [])
        super().validate(Device(uuid="", name=model.name, vendor=model.backend, arch=model.arch))

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        archs = ", ".join(self._archs)
        emit(Warned(f"Nothing was run: compiling for {archs} says nothing about results or speed."))
        return super().build(builder, emit)

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        compilation = _Compilation(workers, self.request)
        compilation.load(self._archs)
        for fault in compilation.baseline_faults:
            self._lose_baseline(f"the baseline cannot be loaded ({fault})", emit)
        described = workers.ask(workers.versions[0], "describe")
        emit(Learned({name: described.get(name) for name in ("python", "torch", "triton")}))
        rows: list[Row] = []
        for done, (case, copies_of) in enumerate(compilation.plan.values(), 1):
            for impl, copies in copies_of.items():
                for row in compilation.rows(case, impl, copies):
                    emit(RowEnded(len(rows), row))
                    rows.append(row)
            emit(Changed({"progress": Progress(done=done, total=len(compilation.plan))}))
        return next(iter(compilation.source_faults), None) or self._judge(rows)

    @property
    def _archs(self) -> list[str]:
        return [model.arch for model in find_models(self.request.compile_for or [])]

    def _judge(self, rows: list[Row]) -> Error | None:
        if failed := [row for row in rows if row.status == "raised"]:
            first = f"{row_name(failed[0])}: {failed[0].detail}"
            message = f"{len(failed)} of {len(rows)} rows fail on their targets; the first is {first}"
            return Error(kind=ErrorKind.CHECK, message=message)
        for arch in self._archs:
            if not any(row.status == "ok" and row.params[TARGET] == arch for row in rows):
                return Error(kind=ErrorKind.EMPTY, message=f"no kernel was found to compile for {arch}")
        if error := judge(rows, self.request):
            return error
        if self._baseline_fault and not self.request.allow_broken_baseline:
            return Error(kind=ErrorKind.BASELINE, message=self._baseline_fault)
        return None


@dataclass
class _Compilation:
    """Each version has a copy for each target, with a worker of its own. The workers compile side by side."""

    workers: WorkerGroup
    request: Request
    plan: dict[frozenset[object], tuple[Case, dict[str, list[CodeVersion]]]] = field(default_factory=dict)
    """Each case, and the copies that have each of its implementations."""
    source_faults: list[Error] = field(default_factory=list)
    baseline_faults: list[str] = field(default_factory=list)
    _arch_of: dict[CodeVersion, str] = field(default_factory=dict)
    _compared: set[str] = field(default_factory=set)
    """The targets whose baseline has loaded."""

    def load(self, archs: list[str]) -> None:
        """A suite that cannot be loaded for one target may yet work for the others."""
        self._arch_of = {replace(version): arch for arch in archs for version in self.workers.versions}
        self.workers.versions = list(self._arch_of)
        self.workers.restart()
        lost = set()
        for copy, answer in self._side_by_side(self._load, self._arch_of):
            arch = self._arch_of[copy]
            try:
                with blamed(copy.name, f"for {arch}"):
                    if arch not in lost:
                        self._add_to_plan(copy, answer())
            except BaselineBroken as fault:
                self.baseline_faults.append(str(fault))
            except JobStopped as stop:
                lost.add(arch)
                if stop.kind not in (ErrorKind.SUITE, ErrorKind.BUILD) or len(lost) == len(archs):
                    raise
                self.source_faults.append(Error(kind=stop.kind, message=str(stop)))

    def rows(self, case: Case, impl: str, copies: list[CodeVersion]) -> Iterator[Row]:
        found: dict[str, dict[str, Row]] = {self._arch_of[copy]: {} for copy in copies}
        ask = partial(
            self.workers.ask, op=f"{DRY_RUN}:compile_row", case=case, impl=impl, seed=self.request.seed
        )
        for copy, answer in self._side_by_side(ask, copies):
            try:
                row = Row.model_validate(answer())
            except JobStopped as stop:
                if stop.kind not in (ErrorKind.CRASH, ErrorKind.MEMORY):
                    raise
                # LLVM ends its process over some instructions that a target lacks.
                row = Row(params=case, impl=impl, status="raised", detail=f"{stop}; the job's log says more")
                self.workers.start(copy)
                self._load(copy)
            found[self._arch_of[copy]][copy.name] = row
        for arch, by_version in found.items():
            if merged := _merged(
                by_version.get("source"), by_version.get("baseline"), arch in self._compared
            ):
                yield merged.model_copy(update={"params": {TARGET: arch} | case})

    def _load(self, copy: CodeVersion) -> SuiteInfo:
        answer = self.workers.ask(copy, f"{DRY_RUN}:load", arch=self._arch_of[copy], suite=self.request.suite)
        return SuiteInfo.model_validate(answer)

    def _add_to_plan(self, copy: CodeVersion, suite: SuiteInfo) -> None:
        request, is_baseline = self.request, copy.name == "baseline"
        try:
            cases = select_cases(suite, request, cpu=False)
            shared = [name for name in request.impls or suite.default_impls if name in suite.impls]
            impls = shared if is_baseline else select_impls(suite, request)
        except Refused as refusal:
            raise blame(refusal, ErrorKind.SUITE) from refusal
        for case in cases:
            _, copies_of = self.plan.setdefault(frozenset(case.items()), (case, {}))
            for impl in impls:
                copies_of.setdefault(impl, []).append(copy)
        if is_baseline:
            self._compared.add(self._arch_of[copy])

    @staticmethod
    def _side_by_side(
        ask: Callable[[CodeVersion], T], copies: Iterable[CodeVersion]
    ) -> list[tuple[CodeVersion, Callable[[], T]]]:
        """Waits for all. Each copy comes with a function that gives its answer, or raises its error."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return [(copy, pool.submit(ask, copy).result) for copy in copies]


def _merged(row: Row | None, baseline: Row | None, compared: bool) -> Row | None:
    """The source's row, with what the baseline's adds to it."""
    if baseline is None or baseline.status != "ok":
        if row and compared:
            row.baseline_kernels = baseline.kernels if baseline else None
            row.versus = "new" if row.status == "ok" else None
        return row
    row = row or Row(
        params=baseline.params, impl=baseline.impl, status="skipped", detail="only the baseline has it"
    )
    row.baseline_kernels = baseline.kernels
    if row.status == "skipped":
        row.versus = "lost"
    elif row.status == "ok":
        row.kernel_changes = kernel_changes(baseline.kernels or [], row.kernels or [])
    return row
