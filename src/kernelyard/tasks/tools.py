"""What the tasks that use a vendor's tool share."""

import base64
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kernelyard.errors import Refused, blame
from kernelyard.run.events import FileMade, Learned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import MAX_FILE_BYTES, Device, ErrorKind

TOOLS = {
    "profile": {"cuda": "ncu", "rocm": "rocprofv3"},
    "sanitize": {"cuda": "compute-sanitizer"},
}
"""For each field of a request, each vendor's program."""
ADVICE = {
    "profile": "run it on an NVIDIA or AMD GPU, with `--device cuda` or `--device rocm`",
    "sanitize": "run it on an NVIDIA GPU, with `--device cuda`. Without it, a suite is still checked for "
    "accesses out of bounds",
}


def tool_for(field: str, device: Device) -> str:
    if device.vendor not in TOOLS[field]:
        raise Refused(f"{field} has no tool for {device.name} ({device.vendor}): {ADVICE[field]}")
    return TOOLS[field][device.vendor]


def require_tool(field: str, builder: Builder, version: CodeVersion) -> None:
    """Before the job waits for a GPU. A worker looks, since it may be in a container."""
    try:
        name = tool_for(field, builder.device)
    except Refused as refusal:  # `auto` may lead to another vendor's node than was foreseen.
        raise blame(refusal, ErrorKind.SUITE) from refusal
    with builder.launcher.start(version) as worker:
        builder.emit(Learned({name: worker.ask("kernelyard.worker.tools.launching:require", name=name)}))


def ask_keeping_files(
    workers: WorkerGroup, op: str, on_event: Callable[[Any], None] | None = None, **args: Any
) -> Any:
    """Asks the source's worker. The files that it sends are kept even if it then fails."""
    files: dict[str, bytearray] = defaultdict(bytearray)

    def sort(event: dict[str, Any]) -> None:
        if "file" not in event and on_event:
            on_event(event)
        elif len(files[event["file"]]) <= MAX_FILE_BYTES:  # One that is larger is refused whole.
            files[event["file"]] += base64.b64decode(event["piece"])

    try:
        return workers.ask(workers.versions[0], op, on_event=sort, **args)
    finally:
        for name, content in files.items():
            workers.emit(FileMade(name, bytes(content)))


def torch_device(device: Device) -> str:
    return "cpu" if device.vendor == "cpu" else "cuda:0"
