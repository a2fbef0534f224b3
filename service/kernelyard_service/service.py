"""What the service does, apart from HTTP. Every method may block, and any thread may call it."""

import heapq
import logging
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from kernelyard.errors import Refused
from kernelyard.gpus.inventory import require_enough
from kernelyard.report.ranking import add_ranks
from kernelyard.run.events import snapshot
from kernelyard.schema import Job, Kind, Request, State
from kernelyard.sources import upload_path
from kernelyard.tasks import validate
from kernelyard_service.errors import Unable
from kernelyard_service.scheduling.endings import Endings
from kernelyard_service.scheduling.metrics import Metrics
from kernelyard_service.scheduling.nodes import Fleet
from kernelyard_service.scheduling.placement import ActiveJob
from kernelyard_service.scheduling.queue import uploads_of
from kernelyard_service.scheduling.scheduler import Scheduler
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.history import Histories
from kernelyard_service.storage.pruning import disk_shortage, prune_cache, prune_state
from kernelyard_service.storage.store import Filter, Store

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, database: Database, fleet: Fleet, settings: ServiceSettings) -> None:
        self.settings, self.fleet = settings, fleet
        self.store = Store(database)
        self.histories = Histories(database)
        self.scheduler = Scheduler(self.store, fleet, settings, self._ended)
        self.endings = Endings()
        self.metrics = Metrics(self.unfinished, fleet.statuses)
        self._database = database

    def submit(self, kind: Kind, request: Request, key: str | None, sender: str | None = None) -> Job:
        job = Job(kind=kind, request=request, sender=sender)
        # First, because a retry must find its job even if a new one would be refused.
        if key and (earlier := self.store.earlier(job, key)):
            return self.job(earlier.id)
        self.check_open()
        if not (devices := self.fleet.devices()):
            raise Unable("no node has joined yet")
        validate(kind, request, devices, self.settings)
        require_enough(request.gpus, request.device, [node.devices for node in self.fleet.nodes.values()])
        for upload in uploads_of(request):
            self._use_upload(upload)
        job, ticket = self.store.add(job, key, self.settings.max_queued)
        if ticket:
            logger.info("job %s: accepted", job.id)
            self.scheduler.enqueue(ticket)
        return self._as_now(lambda: [job])[0]

    def job(self, job_id: str) -> Job:
        [job] = self._as_now(lambda: [self.store.get(job_id)])
        if job.state.ended:
            add_ranks(job)
        return job

    def jobs(self, where: Filter, limit: int) -> list[Job]:
        """Without their rows and tests."""
        states = {job_id: active.state for job_id, active in self._active_jobs().items()}
        if where.state == State.QUEUED:
            where = replace(where, without=[i for i, state in states.items() if state != State.QUEUED])
        elif where.state and not where.state.ended:
            only = [i for i, state in states.items() if state == where.state]
            where = replace(where, state=State.QUEUED, only=only)
        page = self._as_now(lambda: self.store.page(where, limit))
        return [job.model_copy(update={"rows": [], "tests": []}) for job in page]

    def upcoming(self, limit: int) -> list[Job]:
        """The unfinished jobs: those under way, then the first `limit` of the queue."""
        with self.scheduler.lock:
            placement = self.scheduler.placement
            started = sorted(
                placement.active.values(), key=lambda a: (a.state != State.RUNNING, a.ticket.rank)
            )
            waiting = heapq.nsmallest(limit, placement.queue, key=lambda ticket: ticket.rank)
        ids = [ticket.id for ticket in (*(active.ticket for active in started), *waiting)]
        return sorted(self.jobs(Filter(only=ids), len(ids)), key=lambda job: ids.index(job.id))

    def cancel(self, job_id: str) -> Job:
        self.scheduler.halt(job_id)
        if not (job := self.job(job_id)).state.ended:
            self.scheduler.end(job, State.CANCELLED)
        return self.job(job_id)

    def unfinished(self) -> dict[State, int]:
        with self.scheduler.lock:
            states = [active.state for active in self.scheduler.placement.active.values()]
            counts = {state: states.count(state) for state in State if not state.ended}
            counts[State.QUEUED] += len(self.scheduler.placement.queue)
        return counts

    def check_open(self) -> None:
        """Raises `Unable` unless new work can be taken."""
        if self.scheduler.stopping:
            raise Unable("the service is stopping")
        if not self.scheduler.alive:
            raise Unable("the scheduler has failed; see the service's log")
        if shortage := disk_shortage(self.settings):
            raise Unable(shortage)

    def check_health(self) -> dict[str, str]:
        """Gives the nodes that are set aside, each with why. Raises `Unable` if that leaves none."""
        self.check_open()
        self._database.probe()
        set_aside = self.fleet.set_aside()
        if set_aside and all(
            name in set_aside or not node.connected for name, node in self.fleet.nodes.items()
        ):
            raise Unable("; ".join(f"node {name} is set aside: {why}" for name, why in set_aside.items()))
        return set_aside

    def prune(self) -> None:
        with self.scheduler.lock:
            unfinished = self.scheduler.placement.tickets()
        ages = [time.monotonic() - active.ticket.since for active in self._active_jobs().values()]
        prune_state(self.settings, unfinished)
        prune_cache(self.settings, max(ages, default=0))

    def _use_upload(self, upload: str) -> None:
        try:
            os.utime(upload_path(self.settings.uploads, upload))  # Pruning goes by last use.
        except FileNotFoundError:
            raise Refused(f"there is no upload {upload}: send the archive to POST /sources first") from None

    def _ended(self, job: Job) -> None:
        active = self._active_jobs().get(job.id)
        self.metrics.count(job, active.running_at if active else None)
        self.endings.announce(job.id)

    def _active_jobs(self) -> dict[str, ActiveJob]:
        with self.scheduler.lock:
            return dict(self.scheduler.placement.active)

    def _as_now(self, read: Callable[[], list[Job]]) -> list[Job]:
        """Adds what only memory holds of unfinished jobs: their progress, or their place and reason."""
        # Before the store is read, so that a job that ends between never looks queued.
        active_jobs = self._active_jobs()
        stored = read()
        placement = self.scheduler.placement
        rivals, reason = cache(placement.rivals), cache(placement.reason)

        def current(job: Job) -> Job:
            active = placement.active.get(job.id) or active_jobs.get(job.id)
            ticket = active.ticket if active else placement.queue.get(job.id)
            if active and active.job:
                job = snapshot(active.job).model_copy(update={"request": job.request})
            if ticket and job.state == State.QUEUED:
                job.place = placement.place(ticket, rivals(ticket.selector))
                if not active:
                    job.waiting = reason(ticket.selector, ticket.gpus)
            return job

        with self.scheduler.lock:
            found = [job if job.state.ended else current(job) for job in stored]
        for job in found:
            if job.state.ended and job.files and not self.settings.files_of(job.id).exists():
                job.files_pruned = True
                job.warnings.append("This job's files are gone: they were pruned to keep within the budget.")
        return found
