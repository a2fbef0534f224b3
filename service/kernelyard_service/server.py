"""Starts the service's parts, serves, and stops them in order."""

import asyncio
import gc
import shlex
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, closing
from types import FrameType

import uvicorn
from filelock import FileLock, Timeout

from kernelyard.errors import Refused
from kernelyard_service import pages
from kernelyard_service.access.token import load_token
from kernelyard_service.api import create_app
from kernelyard_service.crowding import WaitingRoom, raise_file_limit
from kernelyard_service.errors import Unable
from kernelyard_service.scheduling.nodes import Fleet, LocalNode
from kernelyard_service.service import Service
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.logs import start_logging
from kernelyard_service.storage.pruning import regularly


def run(host: str, port: int, settings: ServiceSettings) -> None:
    start_logging()
    with ExitStack() as stack:
        try:
            _own_state_dir(settings, stack)
            database = stack.enter_context(closing(Database(settings.state_dir / "jobs.db")))
        except OSError as error:
            raise Refused(f"cannot use the state directory {settings.state_dir}: {error.strerror}") from None
        token = load_token(settings)
        listener = stack.enter_context(_listen(host, port))
        fleet = Fleet()
        if settings.local_node or not settings.cluster:
            fleet.nodes = {settings.node_name: stack.enter_context(LocalNode(settings))}
        service = Service(database, fleet, settings)
        if settings.cluster:
            _open_cluster(service, stack)
        stack.enter_context(regularly(service.prune, settings.prune_every_s))
        server = _Server(service, token)
        try:
            service.scheduler.start()
        except Unable as error:
            raise Refused(f"cannot start: {error}") from None
        print(_greeting(listener, token, settings), flush=True)
        gc.freeze()  # Else each full collection walks every module, and holds up a request for that long.
        gc.set_threshold(20_000)  # One long reply makes thousands of objects, and none needs the collector.
        server.run([listener])


def _open_cluster(service: Service, stack: ExitStack) -> None:
    from kernelyard_service.cluster.hub import Hub  # Dask is optional.

    hub = Hub(service.fleet, service.settings, service.scheduler.wake)
    stack.callback(hub.shut_down)
    stack.enter_context(regularly(hub.forget_absent, service.settings.prune_every_s))
    print(f"Nodes join with: kernelyard node {hub.address}")


class _Server(uvicorn.Server):
    def __init__(self, service: Service, token: str) -> None:
        app = create_app(service, token)
        pages.install(app)
        files = raise_file_limit()
        config = uvicorn.Config(
            WaitingRoom(app, seats=files // 2),
            backlog=min(4096, files // 16),  # So many connections are accepted before any is answered.
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._service = service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's, it does not raise the signal again afterwards, which would skip our clean-up."""
        self.should_exit = self._service.scheduler.stopping = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.to_thread(self._service.scheduler.stop)  # Clients still get the jobs that finish.
        self._service.endings.close()
        await super().shutdown(sockets)


def _own_state_dir(settings: ServiceSettings, stack: ExitStack) -> None:
    settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(settings.state_dir / "lock", timeout=0))
    except Timeout:
        advice = "stop it, or set KERNELYARD_STATE_DIR"
        raise Refused(f"another service is using {settings.state_dir}: {advice}") from None
    shutil.rmtree(settings.incoming, ignore_errors=True)
    for directory in settings.folders:
        directory.mkdir(mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise Refused(f"cannot listen on {host}:{port}: {error}") from None
    # Connections inherit it. Without it, each reply on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _greeting(listener: socket.socket, token: str, settings: ServiceSettings) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    header = shlex.quote(f"Authorization: Bearer {token}")
    if settings.token and not sys.stdout.isatty():  # The operator's own secret stays out of log files.
        header = '"Authorization: Bearer $KERNELYARD_TOKEN"'
    curl = f"curl -X POST -H {header} '{url}/bench?wait=900&format=text'"
    return f"Serving on {url}. Open that in a browser, or try:\n{curl}"
