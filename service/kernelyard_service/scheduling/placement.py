"""Which job goes where next, and why the others wait. It does no I/O, and its user holds a lock."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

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
    job: Job | None = None
    """As its events have made it so far. Nobody hears of its end before that is stored."""
    running_at: datetime | None = None
    cancel: threading.Event = field(default_factory=threading.Event)
    over: threading.Event = field(default_factory=threading.Event)

    @property
    def state(self) -> State:
        return self.job.state if self.job else State.QUEUED

    @property
    def target(self) -> Target:
        running = self.job and self.state == State.RUNNING and self.job.device
        return Target(self.booked.node, running.uuid) if running else self.booked


class Placement:
    def __init__(self, fleet: Fleet, settings: ServiceSettings) -> None:
        self.queue = Queue()
        self.active: dict[str, ActiveJob] = {}
        self.statuses: dict[Target, DeviceStatus] = {}
        """Kept fresh while there are jobs to place and nodes to choose from."""
        self.paused: str | None = None
        """Why no job may start."""
        self._fleet = fleet
        self._settings = settings

    def tickets(self) -> list[Ticket]:
        return [*self.queue, *(active.ticket for active in self.active.values())]

    def take(self) -> ActiveJob | None:
        """Moves the first job that has somewhere to go from the queue to the active jobs."""
        if self.paused:
            return None
        heads = (next(filter(self._may_start, line), None) for line in self.queue.lines.values())
        for ticket in sorted(filter(None, heads), key=lambda ticket: ticket.rank):
            if target := self._target(ticket):
                self.queue.discard(ticket.id)
                self.active[ticket.id] = ActiveJob(ticket, target)
                return self.active[ticket.id]
        return None

    def rivals(self, selector: str) -> set[str]:
        """The selectors of the unfinished jobs that could take one of this selector's devices."""
        mine = set(self._fleet.targets(selector))
        lines = (*self.queue.lines, *(each.ticket.line for each in self.active.values()))
        others = {other for other, _ in lines}
        return {other for other in others if other == selector or mine & set(self._fleet.targets(other))}

    def place(self, ticket: Ticket, rivals: Collection[str]) -> int:
        waiting = (active.ticket for active in self.active.values() if active.state != State.RUNNING)
        started = sum(other.selector in rivals and other.rank < ticket.rank for other in waiting)
        return 1 + started + self.queue.ahead(ticket, rivals)

    def reason(self, selector: str) -> str:
        """Why jobs for these devices are still in the queue."""
        if self.paused:
            return self.paused
        targets = self._fleet.targets(selector)
        if not any(target.node.connected for target in targets):
            return f"no connected node has a device that matches {selector}"
        active_jobs = [active for active in self.active.values() if active.target in targets]
        if running := [active.ticket.id for active in active_jobs if active.state == State.RUNNING]:
            return f"behind running job {', '.join(running[:3])}"
        if why := next((each.job.waiting for each in active_jobs if each.job and each.job.waiting), None):
            return why
        if active_jobs:
            return "behind jobs that are building"
        busy = [(t.node.name, s) for t in targets if (s := self.statuses.get(t)) and not s.idle]
        reasons = (f"{status.name} on {node}: {status.reason}" for node, status in busy[:3])
        return "; ".join(reasons) or "starting"

    def _may_start(self, ticket: Ticket) -> bool:
        """Last attempts run one at a time, so that a job that kills the service takes no other with it."""
        if ticket.deaths >= self._settings.max_attempts:
            return False
        last = max(1, self._settings.max_attempts - 1)
        return ticket.deaths < last or all(active.ticket.deaths < last for active in self.active.values())

    def _target(self, ticket: Ticket) -> Target | None:
        targets = [target for target in self._fleet.targets(ticket.selector) if target.node.connected]
        load: dict[Target, list[int]] = {target: [] for target in targets}
        for active in self.active.values():
            # Jobs that wait for a busy GPU must not keep out one that would share it.
            if active.ticket.allow_busy == ticket.allow_busy or active.state == State.RUNNING:
                load.get(active.target, []).append(active.ticket.priority)
        if len({target.node for target in targets}) > 1:
            # A job cannot move between nodes, so it stays here until one of them can run it.
            free = [target for target in targets if not load[target]]
            idle = [target for target in free if target in self.statuses and self.statuses[target].idle]
            return next(iter(idle + free if ticket.allow_busy else idle), None)
        slots = self._settings.jobs_per_device
        free = [
            target
            for target, booked in load.items()
            if sum(priority >= ticket.priority for priority in booked) < slots
            and len(booked) < CROWDING * slots
        ]
        return min(free, key=lambda target: len(load[target]), default=None)
