"""The order of the waiting jobs: an index in memory, rebuilt from the store at each start."""

import bisect
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Self

from kernelyard.schema import Job, Request
from kernelyard.tasks import task_for

Line = tuple[str, bool, int, tuple[str, ...]]

_rank = attrgetter("rank")


def uploads_of(request: Request) -> set[str]:
    return {source.upload for source in (request.source, request.baseline) if source and source.upload}


@dataclass(frozen=True, slots=True)
class Ticket:
    """What the scheduler needs to know of an unfinished job."""

    id: str
    seq: int
    priority: int
    selector: str
    uploads: tuple[str, ...]
    deaths: int
    allow_busy: bool = False
    gpus: int = 1
    failed_on: tuple[str, ...] = ()
    """The node of each attempt that ended as an error."""
    since: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, job: Job, seq: int, deaths: int) -> Self:
        request = job.request
        uploads = tuple(uploads_of(request))
        selector = task_for(job.kind, request).selector
        return cls(job.id, seq, request.priority, selector, uploads, deaths, request.allow_busy, request.gpus)

    @property
    def rank(self) -> tuple[int, int]:
        return -self.priority, self.seq

    @property
    def line(self) -> Line:
        return self.selector, self.allow_busy, self.gpus, self.failed_on


class Queue:
    """A line for each choice of devices, so that a job for a busy device holds up no other line."""

    def __init__(self) -> None:
        self.lines: dict[Line, list[Ticket]] = {}
        self._by_id: dict[str, Ticket] = {}

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Ticket]:
        return iter(self._by_id.values())

    def get(self, job_id: str) -> Ticket | None:
        return self._by_id.get(job_id)

    def add(self, ticket: Ticket) -> None:
        self._by_id[ticket.id] = ticket
        bisect.insort(self.lines.setdefault(ticket.line, []), ticket, key=_rank)

    def discard(self, job_id: str) -> None:
        if ticket := self._by_id.pop(job_id, None):
            line = self.lines[ticket.line]
            del line[bisect.bisect_left(line, ticket.rank, key=_rank)]
            if not line:
                del self.lines[ticket.line]

    def ahead(self, ticket: Ticket, selectors: Collection[str]) -> int:
        """How many jobs with those selectors go before this one."""
        lines = (line for (selector, *_), line in self.lines.items() if selector in selectors)
        return sum(bisect.bisect_left(line, ticket.rank, key=_rank) for line in lines)
