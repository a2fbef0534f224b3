"""Runs a suite's rows, pytest or a command under compute-sanitizer, once for each of the tools asked for."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.report.tools import findings_text
from kernelyard.report.wording import row_name
from kernelyard.run.events import Changed, Emit, Learned, Noted, RowEnded, Warned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.task import Task
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Device, Error, ErrorKind, Finding, Row
from kernelyard.tasks.command import RunCommand
from kernelyard.tasks.pytest import RunPytest
from kernelyard.tasks.suite import CheckSuite
from kernelyard.tasks.suite.measurement import Measurement
from kernelyard.tasks.tools import ask_keeping_files, require_tool, tool_for, torch_device
from kernelyard.worker.tools.sanitizer import Sanitized
from kernelyard.worker.tools.sanitizer_log import NO_GPU_USE

FOLDER = "sanitize"
OnPart = Callable[[Any, list[Finding]], None]


@dataclass
class Sanitizing(Task):
    _runs: Counter[str] = field(default_factory=Counter)

    def validate(self, device: Device) -> None:
        super().validate(device)
        tool_for("sanitize", device)

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        inherited = dict(os.environ) if builder.settings.runner == "process" else {}
        env = inherited | (self.request.source.env if self.request.source else {})
        # nvcc reads this variable however it is run, and it is part of every build's key.
        flags = f"{env.get('NVCC_APPEND_FLAGS', '')} -lineinfo".strip()
        versions = super().build(replace(builder, variables={"NVCC_APPEND_FLAGS": flags}), emit)
        require_tool("sanitize", builder, versions[0])
        return versions

    def _sanitize(self, workers: WorkerGroup, tool: str, op: str, args: object, on_part: OnPart) -> Sanitized:
        def on_event(event: dict[str, Any]) -> None:
            on_part(event["part"], list(map(Finding.model_validate, event["findings"])))

        self._runs[tool] += 1
        log = f"{FOLDER}/{tool}{f'-{self._runs[tool]}' if self._runs[tool] > 1 else ''}.log"
        workers.emit(Noted(f"running under {tool}"))
        given = {"tool": tool, "keep_as": log, "function": op, "args": args}
        answer = ask_keeping_files(workers, "kernelyard.worker.tools.sanitizer:sanitize", on_event, **given)
        ran = Sanitized.model_validate(answer)
        for warning in ran.warnings:
            workers.emit(Warned(warning))
        unused = ran.errors == [NO_GPU_USE] and ran.answer  # Then the tool is not at fault.
        if (ran.errors or not ran.complete) and not unused:
            trouble = f"{tool} could not do its work: {'; '.join(ran.errors) or 'it gave no summary'}"
            if not ran.findings:
                raise JobStopped(ErrorKind.SERVICE, f"{trouble}. See the job's log, and its file {log}")
            workers.emit(Warned(f"{trouble}."))
        return ran

    def _note_tools(self, emit: Emit) -> None:
        emit(Learned({"sanitized": ", ".join(self._runs)}))


@dataclass
class SanitizeSuite(Sanitizing, CheckSuite):
    """The rows are checked as usual first, so that the tools need watch only their calls."""

    def _conclude(self, measured: Measurement, error: Error | None) -> Error | None:
        workers, rows = measured.workers, measured.rows
        workers.restart()  # Frees the GPU's memory.
        places = [index for index, row in enumerate(rows) if row.status != "skipped"]
        failed: dict[int, Row] = {}
        for tool in self.request.sanitize or ():
            # After one fault, what other tools find may only follow from it.
            self._sanitize_rows(workers, tool, {i: rows[i] for i in places if i not in failed}, failed)
            self._note_tools(measured.emit)
        blamed = [row for row in failed.values() if row.findings or not error]
        if not blamed:
            return error
        first = f"{row_name(blamed[0])}: {findings_text(blamed[0].findings) or blamed[0].detail}"
        message = f"{len(blamed)} of {len(rows)} rows fail under the sanitizer; the first is {first}"
        return Error(kind=ErrorKind.CHECK, message=message)

    def _sanitize_rows(
        self, workers: WorkerGroup, tool: str, rows: dict[int, Row], failed: dict[int, Row]
    ) -> None:
        """A process takes rows until one fails. So its whole log, with its summary, is that row's."""
        pending, most = list(rows), len(rows)
        unclaimed: list[Finding] = []
        while batch := pending[:most]:
            ran, parts = self._call_rows(workers, tool, [rows[index] for index in batch])
            raised, seen = parts[-1] if parts else (None, [])
            started = len(parts)
            if not ran.answer:
                started, raised = min(started + (not seen), len(batch)), "its process died"
            elif ran.findings and not seen and started > 1:
                most, unclaimed = 1, ran.findings  # They reached the log too late to tell whose they are.
                continue
            index, pending = batch[started - 1], pending[started:]
            if ran.findings or raised:
                failed[index] = _failed_row(rows[index], ran.findings, f"under {tool}: {raised}")
                workers.emit(RowEnded(index, failed[index]))
            unclaimed = [] if ran.findings else unclaimed
        if unclaimed:
            message = f"{findings_text(unclaimed)}. That came when rows ran together, but from none alone"
            raise JobStopped(ErrorKind.CHECK, message)

    def _call_rows(
        self, workers: WorkerGroup, tool: str, rows: list[Row]
    ) -> tuple[Sanitized, list[tuple[str | None, list[Finding]]]]:
        """With what each row that ended raised, and the findings that came while it ran."""
        parts: list[tuple[str | None, list[Finding]]] = []
        request, device = self.request, torch_device(workers.lease.device)
        pairs = [(row.params, row.impl) for row in rows]
        args = {"suite": request.suite, "rows": pairs, "device": device, "seed": request.seed}
        op = "kernelyard.worker.tools.calls:call_rows"
        ran = self._sanitize(workers, tool, op, args, lambda *part: parts.append(part))
        _raise_if_stopped(ran, tool)
        if not ran.complete and not ran.findings:
            raise JobStopped(ErrorKind.SERVICE, f"{tool} did not see the rows use the GPU")
        return ran, parts


def _failed_row(row: Row, findings: list[Finding], raised: str) -> Row:
    if findings:
        detail = ". Without the sanitizer: ".join(filter(None, (findings_text(findings), row.detail)))
        return row.model_copy(update={"status": "wrong", "detail": detail, "findings": findings})
    return row.model_copy(update={"status": "raised", "detail": raised}) if row.status == "ok" else row


def _raise_if_stopped(ran: Sanitized, tool: str) -> None:
    if stopped := ran.answer.get("stopped"):
        found = f". {findings_text(ran.findings)}" if ran.findings else ""
        raise JobStopped(ErrorKind(stopped[0]), f"under {tool}: {stopped[1]}{found}")


@dataclass
class SanitizeWhole(Sanitizing):
    """Runs another task whole, under one tool after another, until it fails."""

    _tool: str = ""
    _ran: Sanitized | None = None

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        for tool in self.request.sanitize or ():
            self._tool = tool
            error = super().run(workers, emit)  # type: ignore[safe-super]
            assert self._ran
            self._note_tools(emit)
            if self._ran.findings:
                return Error(kind=ErrorKind.CHECK, message=findings_text(self._ran.findings))
            if error:
                return error
            if not self._ran.complete:
                message = f"it never used an NVIDIA GPU, so {self._tool} had nothing to check"
                return Error(kind=ErrorKind.EMPTY, message=message)
        return None

    def _perform(self, workers: WorkerGroup, op: str, on_event: Any = None, **args: Any) -> Any:
        def on_part(part: Any, findings: list[Finding]) -> None:
            on_event(self._judged(part, findings))

        ran = self._ran = self._sanitize(workers, self._tool, op, args, on_part)
        workers.emit(Changed({"findings": ran.findings}))
        _raise_if_stopped(ran, self._tool)
        if not ran.answer:
            found = f". {findings_text(ran.findings)}" if ran.findings else ""
            raise JobStopped(ErrorKind.CRASH, f"its process died under {self._tool}{found}")
        return ran.answer["result"]

    def _judged(self, test: dict[str, Any], findings: list[Finding]) -> dict[str, Any]:
        if len(self.request.sanitize or ()) > 1:
            test = test | {"id": f"{test['id']} [{self._tool}]"}
        if findings:
            message = "\n\n".join(filter(None, (findings_text(findings), test["message"])))
            test = test | {"outcome": "failed", "message": message}
        return test


class SanitizePytest(SanitizeWhole, RunPytest):
    pass


class SanitizeCommand(SanitizeWhole, RunCommand):
    watched = False  # Nothing that it times means anything.
