"""The worker's end of a process that runs under a tool."""

import base64
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from kernelyard.builder.vendor_tools import VENDOR_TOOLS, version_of
from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind
from kernelyard.worker.protocol import MAX_MESSAGE_BYTES

POLL_S = 0.05
PIECE_BYTES = MAX_MESSAGE_BYTES // 2


@dataclass(frozen=True)
class Ending:
    status: int
    """The tool's. It may be 0 though the process never ran."""
    answer: dict[str, Any]
    """Has `result` or `stopped`, or is empty if the process died."""


def locate(name: str) -> str:
    tool = VENDOR_TOOLS[name]
    if path := tool.find():
        return path
    raise JobStopped(ErrorKind.SERVICE, f"{tool.flag} needs {name}, which this node lacks: {tool.advice}")


def require(_: object, name: str) -> str:
    """Gives its version."""
    return version_of(locate(name)) or "unknown"


def run_under(
    tool: list[str],
    scratch: Path,
    op: str,
    args: dict[str, Any],
    on_event: Callable[[Any], None] = lambda _: None,
    env: dict[str, str] | None = None,
) -> Ending:
    """Has the command `tool` start a process that calls `op`, a "module:function", as a worker would."""
    order, replies = scratch / "order.json", scratch / "replies.jsonl"
    order.write_text(json.dumps({"op": op, "args": args}))
    target = [sys.executable, "-P", "-m", "kernelyard.worker.tools.target", str(order), str(replies)]
    answer = {}
    with replies.open("w+b") as stream:
        process = subprocess.Popen([*tool, *target], env=os.environ | (env or {}), stdin=subprocess.DEVNULL)
        for message in _follow(stream, process):
            if "event" in message:
                on_event(message["event"])
            else:
                answer = message
    return Ending(process.returncode, answer)


def _follow(stream: BinaryIO, process: "subprocess.Popen[bytes]") -> Iterator[dict[str, Any]]:
    unfinished, running = b"", True
    while running:
        time.sleep(POLL_S)
        running = process.poll() is None
        *lines, unfinished = (unfinished + stream.read()).split(b"\n")
        yield from map(json.loads, lines)


def send_file(send_event: Callable[[object], None], name: str, path: Path) -> str:
    """For the job to keep under `name`, which it gives back."""
    with path.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            send_event({"file": name, "piece": base64.b64encode(piece).decode()})
    return name


def literal(path: Path) -> str:
    """NVIDIA's tools expand a % in the name of a file that they write."""
    return str(path).replace("%", "%%")


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
