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
from kernelyard_service.scheduling.strikes import Strikes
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
    strikes: Strikes = field(default_factory=Strikes)

    def devices(self) -> list[Device]:
        return [device for node in self.nodes.values() for device in node.devices]

    def statuses(self) -> list[DeviceStatus]:
        found = []
        for node in self.nodes.values():
            statuses = node.statuses()
            if reason := self.strikes.reason(node.name):
                statuses = kernelyard.node.set_aside(statuses, reason)
            found += [status.model_copy(update={"node": node.name}) for status in statuses]
        return found

    def set_aside(self) -> dict[str, str]:
        """The nodes that cannot run jobs now, each with why."""
        troubles = {name: node.trouble() or self.strikes.reason(name) for name, node in self.nodes.items()}
        return {name: trouble for name, trouble in troubles.items() if trouble}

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
