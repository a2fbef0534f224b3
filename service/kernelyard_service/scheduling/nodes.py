"""The machines that run jobs, as the scheduler sees them."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import kernelyard.node
from kernelyard.errors import Refused
from kernelyard.gpus import match
from kernelyard.gpus.inventory import groups_of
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

    def trouble(self) -> str | None:
        """Why it cannot run jobs now, and so is set aside."""

    def run(
        self, job: Job, *, log: Path, uploads: Path, files: Path, cancel: threading.Event, on_event: Emit
    ) -> Job:
        """Blocks until the job has ended, or raises `NodeLost`."""


class LocalNode(kernelyard.node.Node):
    connected = True

    def __init__(self, settings: ServiceSettings) -> None:
        super().__init__(settings, settings.min_free_mib)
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

    def set_aside(self) -> dict[str, str]:
        """The nodes that cannot run jobs now, each with why."""
        return {name: trouble for name, node in self.nodes.items() if (trouble := node.trouble())}

    def targets(self, selector: str) -> list[Target]:
        return [target for group in self.groups(selector, 1) for target in group]

    def groups(self, selector: str, count: int) -> list[list[Target]]:
        """The sets of devices from each of which a job could have `count`."""
        try:
            wanted = match(selector, self.devices())
        except Refused:
            return []
        return [
            [Target(node, device.uuid) for device in group]
            for node in self.nodes.values()
            for group in groups_of(count, [device for device in node.devices if device in wanted])
        ]
