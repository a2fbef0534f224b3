"""A node's side: joins the service, runs what it is sent, and joins again after losing it."""

import asyncio
import logging
import os
import shutil
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import Worker
from distributed.comm.addressing import unparse_host_port
from distributed.comm.core import connect
from distributed.utils import get_ip

from kernelyard.node import Node
from kernelyard.run.events import EVENTS, Event
from kernelyard.schema import Job
from kernelyard.sources import upload_path
from kernelyard_service.cluster.transport import CALLS_VERSION, NO_DASHBOARD, Endpoint, configure_dask
from kernelyard_service.settings import MIB, ServiceSettings
from kernelyard_service.storage.logs import read_log, start_logging
from kernelyard_service.storage.pruning import prune_cache, regularly

logger = logging.getLogger(__name__)

POLL_S = 0.2
CONNECT_S = 5
REJOIN_S = 1


@dataclass
class _Run:
    directory: Path
    """Holds the job's uploads, its log and the files that it keeps."""
    since: float = field(default_factory=time.monotonic)
    cancel: threading.Event = field(default_factory=threading.Event)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    events: list[Event] = field(default_factory=list)
    """Those that the service has not had yet."""
    ended: Job | None = None
    thread: threading.Thread | None = None


class Agent:
    """Answers the service's calls. A run is one attempt at a job."""

    def __init__(self, node: Node, settings: ServiceSettings) -> None:
        self._node, self._settings = node, settings
        self._runs: dict[str, _Run] = {}

    def prune(self) -> None:
        ages = [time.monotonic() - run.since for run in list(self._runs.values())]
        prune_cache(self._settings, max(ages, default=0))

    async def serve(self, service: Endpoint) -> None:
        address = f"{service.protocol}://{unparse_host_port(service.host, service.port)}"
        while True:
            try:
                await self._session(address, service)
            except Exception as error:
                logger.warning("cannot join %s: %s", address, error.__cause__ or error)
            await asyncio.sleep(REJOIN_S)

    async def _session(self, address: str, service: Endpoint) -> None:
        # A worker would try for ever without saying what is wrong, such as another cluster's certificate.
        trial = await connect(address, CONNECT_S, **service.security.get_connection_args("worker"))
        await trial.close()
        worker = Worker(
            address,
            host=get_ip(service.host, service.port),
            port=self._settings.node_port,
            protocol=service.protocol,
            security=service.security,
            nthreads=1,
            memory_limit=0,
            local_directory=str(self._settings.work_dir / f"kernelyard-node-{os.getuid()}"),
            **NO_DASHBOARD,
        )
        self._directory = Path(worker.local_directory)  # Dask removes it, after a kill too.
        calls = (self.describe, self.open, self.put, self.start, self.poll, self.get, self.close)
        worker.handlers.update({f"kernelyard_{call.__name__}": call for call in calls})
        try:
            async with worker:
                logger.info("joined %s", address)
                await worker.finished()
            logger.warning("lost %s", address)
        finally:
            # The service has given these jobs to other nodes, or will.
            await asyncio.gather(*map(self.close, list(self._runs)))

    async def describe(self) -> dict[str, Any]:
        statuses = [status.model_dump(mode="json") for status in await asyncio.to_thread(self._node.statuses)]
        return {"name": self._settings.node_name, "statuses": statuses, "calls": CALLS_VERSION}

    async def open(self, run: str) -> None:
        self._runs[run] = _Run(self._directory / run)
        self._runs[run].directory.mkdir()

    async def put(self, run: str, upload: str, data: bytes) -> None:
        with upload_path(self._runs[run].directory, upload).open("ab") as file:
            await asyncio.to_thread(file.write, data)

    async def start(self, run: str, job: str) -> None:
        state, loop, parsed = self._runs[run], asyncio.get_running_loop(), Job.model_validate_json(job)

        def tell(event: Event) -> None:
            loop.call_soon_threadsafe(state.events.append, event)
            loop.call_soon_threadsafe(state.changed.set)

        def work() -> None:
            log, folder = state.directory / "log", state.directory
            state.ended = self._node.run(
                parsed, log=log, uploads=folder, files=folder / "files", cancel=state.cancel, on_event=tell
            )
            logger.info("job %s: %s", parsed.id, state.ended.state)
            loop.call_soon_threadsafe(state.changed.set)

        logger.info("job %s: attempt %d", parsed.id, parsed.attempts)
        state.thread = threading.Thread(target=work, name=parsed.id, daemon=True)
        state.thread.start()

    async def poll(self, run: str, offset: int, cancel: bool) -> dict[str, Any]:
        """More of the log, and the new events. The ended job comes after all of the log."""
        state = self._runs[run]
        if cancel:
            state.cancel.set()
        path = state.directory / "log"
        if not (state.ended or read_log(path, offset)):
            with suppress(TimeoutError):
                await asyncio.wait_for(state.changed.wait(), POLL_S)
        state.changed.clear()
        ended, events = state.ended, EVENTS.dump_json(state.events)
        state.events.clear()
        log = read_log(path, offset)
        job = ended.model_dump_json() if ended and not log else None
        return {"log": log, "events": events, "job": job}

    async def get(self, run: str, digest: str, offset: int) -> bytes:
        with (self._runs[run].directory / "files" / digest).open("rb") as file:
            file.seek(offset)
            return await asyncio.to_thread(file.read, 4 * MIB)

    async def close(self, run: str) -> None:
        if state := self._runs.pop(run, None):
            state.cancel.set()
            if state.thread:
                await asyncio.to_thread(state.thread.join)
            shutil.rmtree(state.directory, ignore_errors=True)


def join(address: str, **overrides: Any) -> None:
    """Makes this machine a node of the service at `address`, until SIGTERM or SIGINT."""
    settings = ServiceSettings.load(**overrides)
    service = Endpoint.parse(address, settings.certificate)
    start_logging()
    configure_dask()

    async def until_signalled(agent: Agent) -> None:
        serving = asyncio.create_task(agent.serve(service))
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, serving.cancel)
        await asyncio.wait([serving])

    with Node(settings, settings.min_free_mib) as node:
        agent = Agent(node, settings)
        with regularly(agent.prune, settings.prune_every_s):
            asyncio.run(until_signalled(agent))
