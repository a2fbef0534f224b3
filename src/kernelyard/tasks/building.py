"""What a job needs before a GPU when it runs a source's tests or a command, and no suite."""

from kernelyard.builder.operator_use import may_call_operators
from kernelyard.errors import JobStopped
from kernelyard.run.events import Learned, Noted
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import ErrorKind, Source
from kernelyard.tasks.suite.building import toolkit_at_hand


def build_to_run(builder: Builder, source: Source | None, words: list[str]) -> CodeVersion:
    """`words` are the command, or pytest's arguments."""
    version = builder.running(builder.build("source", source), words)
    if builder.device.vendor != "cpu" and may_call_operators(version.tree, " ".join(words)):
        try:
            toolkit = toolkit_at_hand(builder, version) or _build_operators(builder, version)
            builder.emit(Learned({"toolkit": toolkit}))
        except JobStopped as stop:
            if stop.kind is not ErrorKind.BUILD:
                raise
            builder.emit(Noted(f"kernelyard.ops cannot be built, so it will not run on this GPU: {stop}"))
    return version


def _build_operators(builder: Builder, version: CodeVersion) -> object:
    with builder.launcher.start(version) as worker:
        return worker.ask("kernelyard.worker.building:build_operators")
