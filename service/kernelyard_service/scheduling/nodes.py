"""The machines that run jobs, as the scheduler sees them."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import kernelyard.node
from kernelyard.errors import Refused
from kernelyard.gpus import match
from kernelyard.run.events import Emit
from kernelyard.schema import Device, DeviceStatus, Job
from kernelyard_service.settings import ServiceSettings


class NodeLost(Exception):
    """The node went away while it had the job."""


class Node(Protocol):
    name: str

    @property
    def connected(self) -> bool: ...

    @property
    def devices(self) -> list[Device]: ...

    def statuses(self) -> list[DeviceStatus]: ...

    def run(
        self, job: Job, *, log: Path, uploads: Path, files: Path, cancel: threading.Event, on_event: Emit
    ) -> Job:
        """Blocks until the job has ended, or raises `NodeLost`."""


class LocalNode(kernelyard.node.Node):
    connected = True

    def __init__(self, settings: ServiceSettings) -> None:
        super().__init__(settings)
        self.name = settings.node_name


@dataclass(frozen=True)
class Target:
    """One device of one node."""

    node: Node
    uuid: str


@dataclass
class Fleet:
    nodes: dict[str, Node] = field(default_factory=dict)
    """By name. Replaced whole, never changed in place, so that readers need no lock."""

    def devices(self) -> list[Device]:
        return [device for node in self.nodes.values() for device in node.devices]

    def statuses(self) -> list[DeviceStatus]:
        nodes = self.nodes.values()
        return [status.model_copy(update={"node": node.name}) for node in nodes for status in node.statuses()]

    def targets(self, selector: str) -> list[Target]:
        try:
            wanted = match(selector, self.devices())
        except Refused:
            return []
        return [Target(node, d.uuid) for node in self.nodes.values() for d in node.devices if d in wanted]
