"""Which job goes where next, and why the others wait. It does no I/O, and its user holds a lock."""

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from kernelyard.gpus.lease import comes_free
from kernelyard.schema import DeviceStatus, Job, State
from kernelyard_service.scheduling.nodes import Fleet, Target
from kernelyard_service.scheduling.queue import Queue, Ticket
from kernelyard_service.settings import ServiceSettings

# Higher priorities may crowd a device to this multiple of `jobs_per_device`, and no further.
CROWDING = 3


@dataclass
class ActiveJob:
    """A job that has been handed to a node."""

    ticket: Ticket
    booked: Target
    """The node chooses among its matching devices; this only keeps count."""
    booked_too: tuple[Target, ...] = ()
    """For a job of several GPUs."""
    job: Job | None = None
    """As its events have made it so far. Nobody hears of its end before that is stored."""
    running_at: datetime | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)

    @property
    def state(self) -> State:
        return self.job.state if self.job else State.QUEUED

    @property
    def target(self) -> Target:  # Released here.
        device = self.job.device if self.job and self.state == State.RUNNING else None
        return Target(self.booked.node, device.uuid) if device else self.booked

    @property
    def targets(self) -> set[Target]:
        if self.job and self.state == State.RUNNING and self.job.device:
            return {Target(self.booked.node, device.uuid) for device in self.job.devices or [self.job.device]}
        return {self.booked, *self.booked_too}


class Placement:
    def __init__(self, fleet: Fleet, settings: ServiceSettings) -> None:
        self.queue = Queue()
        self.active: dict[str, ActiveJob] = {}
        self.statuses: dict[Target, DeviceStatus] = {}
        """Kept fresh while there are jobs to place and nodes to choose from."""
        self.paused: str | None = None
        """Why no job may start."""
        self.set_aside: dict[str, str] = {}
        """The nodes that cannot run jobs, each with why."""
        self._fleet = fleet
        self._settings = settings

    def tickets(self) -> list[Ticket]:
        return [*self.queue, *(active.ticket for active in self.active.values())]

    def take(self) -> ActiveJob | None:
        """Moves the first job that has somewhere to go from the queue to the active jobs."""
        if self.paused:
            return None
        heads = (next(filter(self._may_start, line), None) for line in self.queue.lines.values())
        saved: set[Target] = set()
        for ticket in sorted(filter(None, heads), key=lambda ticket: ticket.rank):
            if targets := self._targets(ticket, saved):
                self.queue.discard(ticket.id)
                self.active[ticket.id] = ActiveJob(ticket, targets[0], tuple(targets[1:]))
                return self.active[ticket.id]
        return None

    def rivals(self, selector: str) -> set[str]:
        """The selectors of the unfinished jobs that could take one of this selector's devices."""
        mine = set(self._fleet.targets(selector))
        lines = (*self.queue.lines, *(each.ticket.line for each in self.active.values()))
        others = {other for other, *_ in lines}
        return {other for other in others if other == selector or mine & set(self._fleet.targets(other))}

    def place(self, ticket: Ticket, rivals: Collection[str]) -> int:
        waiting = (active.ticket for active in self.active.values() if active.state != State.RUNNING)
        started = sum(other.selector in rivals and other.rank < ticket.rank for other in waiting)
        return 1 + started + self.queue.ahead(ticket, rivals)

    def reason(self, selector: str, gpus: int = 1) -> str:
        """Why jobs for these devices are still in the queue."""
        if self.paused:
            return self.paused
        if trouble := self.all_set_aside(selector, gpus):
            return trouble
        targets = [target for group in self._usable(selector, gpus) for target in group]
        if not targets:
            wanted = "a device that matches" if gpus == 1 else f"{gpus} GPUs that match"
            return f"no connected node has {wanted} {selector}"
        active_jobs = [active for active in self.active.values() if active.targets & set(targets)]
        if running := [active.ticket.id for active in active_jobs if active.state == State.RUNNING]:
            return f"behind running job {', '.join(running[:3])}"
        if why := next((each.job.waiting for each in active_jobs if each.job and each.job.waiting), None):
            return why
        if active_jobs:
            return "behind jobs that are building"
        busy = [(t.node.name, s) for t in targets if (s := self.statuses.get(t)) and not s.idle]
        reasons = (f"{status.name} on {node}: {status.reason}" for node, status in busy[:3])
        return "; ".join(reasons) or "starting"

    def all_set_aside(self, selector: str, gpus: int) -> str | None:
        """The reasons, if every node that has such devices is set aside."""
        names = dict.fromkeys(group[0].node.name for group in self._fleet.groups(selector, gpus))
        if not names.keys() <= self.set_aside.keys():
            return None
        return "; ".join(f"node {name} is set aside: {self.set_aside[name]}" for name in [*names][:3]) or None

    def untried(self, ticket: Ticket) -> list[list[Target]]:
        """Where the job could run, on nodes that have not failed it."""
        usable = self._usable(ticket.selector, ticket.gpus)
        return [group for group in usable if group[0].node.name not in ticket.failed_on]

    def _usable(self, selector: str, gpus: int) -> list[list[Target]]:
        groups = self._fleet.groups(selector, gpus)
        return [
            group for group in groups if group[0].node.connected and group[0].node.name not in self.set_aside
        ]

    def _may_start(self, ticket: Ticket) -> bool:
        """Last attempts run one at a time, so that a job that kills the service takes no other with it."""
        if ticket.deaths >= self._settings.max_attempts:
            return False
        last = max(1, self._settings.max_attempts - 1)
        return ticket.deaths < last or all(active.ticket.deaths < last for active in self.active.values())

    def _targets(self, ticket: Ticket, saved: set[Target]) -> list[Target]:
        """All that the job needs, or none. `saved` are being kept for earlier jobs of several GPUs."""
        groups = self.untried(ticket) or self._usable(ticket.selector, ticket.gpus)
        among_nodes = len({group[0].node for group in groups}) > 1
        groups = [[target for target in group if target not in saved] for group in groups]
        return self._idle(ticket, groups, saved) if among_nodes else self._with_room(ticket, groups)

    def _idle(self, ticket: Ticket, groups: list[list[Target]], saved: set[Target]) -> list[Target]:
        """A job cannot move between nodes, so it stays in the queue until one of them can run it."""
        taken = {target for active in self._competing(ticket) for target in active.targets}
        idle = {target for target, status in self.statuses.items() if status.idle}

        def ready(group: list[Target]) -> list[Target]:
            free = [t for t in group if t not in taken and (t in idle or ticket.allow_busy)]
            return sorted(free, key=lambda target: target not in idle)[: ticket.gpus]

        if enough := [targets for targets in map(ready, groups) if len(targets) == ticket.gpus]:
            return min(enough, key=lambda targets: len(set(targets) - idle))
        if ticket.gpus > 1:
            # Else later jobs would take each GPU as it came free. They may still have the other nodes.
            coming = {t for t, status in self.statuses.items() if ticket.allow_busy or comes_free(status)}
            hopeful = [group for group in groups if len(coming.intersection(group)) >= ticket.gpus]
            saved.update(max(hopeful, key=lambda group: len(ready(group)), default=[]))
        return []

    def _with_room(self, ticket: Ticket, groups: list[list[Target]]) -> list[Target]:
        """On the only node. Each size of job has its own slots, and the node's leases keep the order."""
        load: dict[Target, list[int]] = defaultdict(list)
        for active in self._competing(ticket):
            for target in active.targets if active.ticket.gpus == ticket.gpus else ():
                load[target].append(active.ticket.priority)
        slots = self._settings.jobs_per_device

        def has_room(target: Target) -> bool:
            booked = load[target]
            return (
                sum(other >= ticket.priority for other in booked) < slots and len(booked) < CROWDING * slots
            )

        choices = [
            sorted(filter(has_room, group), key=lambda t: len(load[t]))[: ticket.gpus] for group in groups
        ]
        enough = [targets for targets in choices if len(targets) == ticket.gpus]
        return min(enough, key=lambda targets: sum(len(load[target]) for target in targets), default=[])

    def _competing(self, ticket: Ticket) -> list[ActiveJob]:
        """Jobs that wait for a busy GPU must not keep out one that would share it."""
        return [
            active
            for active in self.active.values()
            if active.ticket.allow_busy == ticket.allow_busy or active.state == State.RUNNING
        ]
