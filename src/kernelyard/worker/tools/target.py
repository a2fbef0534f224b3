"""The process that a tool starts. It answers one request, in a file, as a tool may not pass a socket on."""

import faulthandler
import json
import pkgutil
import sys
from pathlib import Path
from typing import Any

import pydantic_core

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind
from kernelyard.worker.blame import describe


def main(order: Path, replies: Path) -> None:
    def send(**message: Any) -> None:
        with replies.open("ab") as stream:
            stream.write(pydantic_core.to_json(message) + b"\n")

    faulthandler.enable()
    request = json.loads(order.read_text())
    function = pkgutil.resolve_name(request["op"])
    sys.path.insert(0, str(Path.cwd()))
    try:
        send(result=function(lambda event: send(event=event), **request["args"]))
    except JobStopped as stop:
        send(stopped=[stop.kind, str(stop)])
    except (Exception, SystemExit) as error:
        send(stopped=[ErrorKind.CHECK, describe(error)])


if __name__ == "__main__":
    paths = map(Path, sys.argv[1:])
    sys.argv = sys.argv[:1]
    main(*paths)  # It ends as any program does, since that is when rocprofv3 writes its files.
