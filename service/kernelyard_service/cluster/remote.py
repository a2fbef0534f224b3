"""Another machine as the scheduler sees it: the caller of its agent."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kernelyard.run.events import EVENTS, Emit
from kernelyard.schema import Device, DeviceStatus, Job, JobFile
from kernelyard.sources import upload_path
from kernelyard_service.scheduling.nodes import NodeLost
from kernelyard_service.scheduling.queue import uploads_of
from kernelyard_service.settings import MIB

Call = Callable[..., Any]
"""Calls the agent's method of that name, or raises `NodeLost`."""


class RemoteNode:
    """It outlives its connection, so that jobs for its devices wait for it and are not refused."""

    def __init__(self, name: str, devices: list[Device]) -> None:
        self.name, self.devices = name, devices
        self.call: Call | None = None
        self.last_seen = time.monotonic()
        self._statuses: list[DeviceStatus] = []

    @property
    def connected(self) -> bool:
        return self.call is not None

    def statuses(self) -> list[DeviceStatus]:
        if self.connected:
            return self._statuses
        return [DeviceStatus(**dict(d), idle=False, reason="its node is not connected") for d in self.devices]

    def trouble(self) -> str | None:
        return next((status.set_aside for status in self.statuses()), None)

    def update(self, description: dict[str, Any]) -> None:
        self._statuses = [DeviceStatus.model_validate(status) for status in description["statuses"]]
        self.devices = [Device.model_validate(status) for status in description["statuses"]]
        self.last_seen = time.monotonic()

    def run(
        self, job: Job, *, log: Path, uploads: Path, files: Path, cancel: threading.Event, on_event: Emit
    ) -> Job:
        if (call := self.call) is None:
            raise NodeLost(f"node {self.name} is not connected")
        run, offset = f"{job.id}-{job.attempts}", 0
        try:
            call("open", run=run)
            for upload in uploads_of(job.request):
                with upload_path(uploads, upload).open("rb") as archive:
                    while data := archive.read(4 * MIB):
                        call("put", run=run, upload=upload, data=data)
            call("start", run=run, job=job.model_dump_json())
            while True:
                news = call("poll", run=run, offset=offset, cancel=cancel.is_set())
                offset += len(news["log"])
                with suppress(OSError), log.open("ab") as file:  # A full disk costs the log, not the result.
                    file.write(news["log"])
                for event in EVENTS.validate_json(news["events"]):
                    on_event(event)
                if news["job"]:
                    job = Job.model_validate_json(news["job"])
                    for kept in job.files:
                        _fetch(partial(call, "get", run=run), kept, files)
                    return job
        finally:
            with suppress(NodeLost):
                call("close", run=run)
                self.update(call("describe"))  # So that the next job need not wait to hear that it is idle.


def _fetch(get: Call, file: JobFile, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with (folder / file.sha256).open("wb") as copy:
        while data := get(digest=file.sha256, offset=copy.tell()):
            copy.write(data)
