"""How both sides set Dask up: its address, its TLS, and none of what we do not use."""

import ipaddress
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import dask.config
from distributed.comm.addressing import parse_host_port
from distributed.security import Security

from kernelyard.errors import Refused

DEFAULT_PORT = 8786
CALLS_VERSION = 3
"""Of what the service and a node say to each other. Raise it when that changes."""
NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
"""Dask always opens an HTTP port. Ours is on loopback and has no routes."""


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    security: Security

    @classmethod
    def parse(cls, address: str, certificate: Path | None) -> Self:
        try:
            host, port = parse_host_port(address.strip().removesuffix("/").rpartition("://")[2], DEFAULT_PORT)
        except ValueError:
            host, port = "", 0
        if not host or not 0 <= port < 1 << 16:
            raise Refused(f"the cluster's address must be HOST or HOST:PORT, not {address!r}")
        if certificate:
            return cls(host, port, _mutual_tls(certificate))
        if not _is_loopback(host):
            raise Refused(
                f"{host} is not loopback, so the cluster needs TLS: "
                "make a file with `kernelyard certificate FILE`, and give it to each side with --certificate"
            )
        return cls(host, port, Security(require_encryption=False))

    @property
    def protocol(self) -> str:
        return "tls" if self.security.require_encryption else "tcp"


def configure_dask() -> None:
    """Turns off Dask's own monitoring, which would disturb timings and poll the GPUs."""
    settings = {
        "admin.system-monitor.gil.enabled": False,
        "admin.system-monitor.interval": "10s",
        "admin.tick.interval": "1s",
        "diagnostics.nvml": False,
        "scheduler.active-memory-manager.start": False,
        "scheduler.http.routes": [],
        "scheduler.work-stealing": False,
        "worker.http.routes": [],
        "worker.profile.enabled": False,
    }
    dask.config.set({f"distributed.{name}": value for name, value in settings.items()})
    logging.getLogger("distributed").setLevel(logging.WARNING)


def _mutual_tls(certificate: Path) -> Security:
    path = str(certificate.expanduser())
    security = Security(
        require_encryption=True, tls_ca_file=path, tls_scheduler_cert=path, tls_worker_cert=path
    )
    try:
        security.get_listen_args("worker")
    except OSError as error:
        raise Refused(f"{path} is not a file from `kernelyard certificate`: {error.strerror}") from None
    return security


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
