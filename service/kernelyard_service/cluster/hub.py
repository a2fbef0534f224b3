"""The service's side: a Dask scheduler whose workers are kept in the fleet as nodes."""

import asyncio
import itertools
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from distributed import Scheduler, SchedulerPlugin
from distributed.comm.addressing import unparse_host_port
from distributed.comm.core import CommClosedError
from pydantic import TypeAdapter, ValidationError

from kernelyard.errors import Refused
from kernelyard.schema import Device
from kernelyard_service.cluster.remote import RemoteNode
from kernelyard_service.cluster.transport import CALLS_VERSION, NO_DASHBOARD, Endpoint, configure_dask
from kernelyard_service.scheduling.nodes import Fleet, NodeLost
from kernelyard_service.settings import ServiceSettings

T = TypeVar("T")
logger = logging.getLogger(__name__)

WORKER_TTL_S = 12
"""Dask looks for silent workers once in this time, so it drops one within twice this."""
STATUS_S = 1
_ROSTER = TypeAdapter(dict[str, list[Device]])


class Hub(SchedulerPlugin):
    def __init__(self, fleet: Fleet, settings: ServiceSettings, on_change: Callable[[], None]) -> None:
        endpoint = Endpoint.parse(settings.cluster_address, settings.certificate)
        self._fleet, self._settings, self._on_change = fleet, settings, on_change
        self._roster = settings.state_dir / "nodes.json"
        self._roster_lock = threading.Lock()
        self._lost: dict[str, Future[None]] = {}
        with suppress(FileNotFoundError, ValidationError):  # Nodes say it all again when they join.
            known = _ROSTER.validate_json(self._roster.read_bytes())
            fleet.nodes = {name: RemoteNode(name, devices) for name, devices in known.items()} | fleet.nodes
        configure_dask()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="dask", daemon=True).start()
        try:
            self._dask = self._on_loop(self._listen(endpoint)).result()
        except RuntimeError as error:
            raise Refused(f"cannot listen on {settings.cluster_address}: {error.__cause__}") from None
        self.address = unparse_host_port(endpoint.host, self._dask.port)

    def shut_down(self) -> None:
        with suppress(TimeoutError):  # Dask waits for a frozen node to say goodbye.
            self._on_loop(self._dask.close()).result(timeout=3)

    def forget_absent(self) -> None:
        cutoff = time.monotonic() - self._settings.forget_node_s
        with self._roster_lock:
            self._fleet.nodes = {
                name: node
                for name, node in self._fleet.nodes.items()
                if node.connected or (isinstance(node, RemoteNode) and node.last_seen > cutoff)
            }
            self._save()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        lost = self._lost[worker] = Future()
        threading.Thread(target=self._attend, args=(worker, lost), name=worker, daemon=True).start()

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._lost.pop(worker).set_result(None)

    async def _listen(self, endpoint: Endpoint) -> Scheduler:
        scheduler: Scheduler = await Scheduler(
            host=endpoint.host,
            port=endpoint.port,
            protocol=endpoint.protocol,
            security=endpoint.security,
            worker_ttl=WORKER_TTL_S,
            plugins=[self],
            **NO_DASHBOARD,
        )
        return scheduler

    def _attend(self, worker: str, lost: Future[None]) -> None:
        """Keeps a node's statuses fresh for as long as it is connected."""
        call, node = partial(self._call, worker, lost), None
        try:
            node = self._admit(call)
            logger.info("node %s joined from %s", node.name, worker)
            while True:
                self._on_change()
                wait([lost], STATUS_S)
                node.update(call("describe"))
        except Exception as error:
            logger.warning("node %s left: %s", node.name if node else worker, error)
            if node:
                node.call = None
            self._evict(worker)

    def _evict(self, worker: str) -> None:
        """If it is still there, it stops its jobs and joins again."""
        self._on_loop(self._dask.remove_worker(worker, stimulus_id="kernelyard"))

    def _admit(self, call: Callable[..., Any]) -> RemoteNode:
        description = call("describe")
        if description.get("calls") != CALLS_VERSION:  # It would fail every job that it took.
            raise Refused(f"{description['name']} runs another release; install the service's release on it")
        names = (description["name"] + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        with self._roster_lock:
            nodes = self._fleet.nodes
            name = next(name for name in names if name not in nodes or not nodes[name].connected)
            node = RemoteNode(name, [])
            node.update(description)
            node.call = call
            self._fleet.nodes = nodes | {node.name: node}
            self._save()
        return node

    def _save(self) -> None:
        nodes = self._fleet.nodes
        known = {name: node.devices for name, node in nodes.items() if isinstance(node, RemoteNode)}
        draft = self._roster.with_suffix(".new")
        with suppress(OSError):  # A full disk must not keep nodes out.
            draft.write_bytes(_ROSTER.dump_json(known))
            draft.replace(self._roster)

    def _call(self, worker: str, lost: Future[None], method: str, **arguments: Any) -> Any:
        async def send() -> Any:
            return await getattr(self._dask.rpc(worker), f"kernelyard_{method}")(**arguments)

        if not lost.done():
            reply = self._on_loop(send())
            wait([reply, lost], return_when=FIRST_COMPLETED)
            if not reply.cancel() and reply.exception():
                if isinstance(reply.exception(), CommClosedError):
                    self._evict(worker)
                wait([lost], STATUS_S)  # A call to a dying node fails just before Dask notices.
            if not lost.done():
                return reply.result()
        raise NodeLost(f"lost the node at {worker}")

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)
