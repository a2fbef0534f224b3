"""Takes jobs from the queue to nodes, and their results to the store."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from kernelyard.run.events import Event, Learned, apply
from kernelyard.schema import Error, ErrorKind, Job, State, now
from kernelyard.sources import upload_path
from kernelyard_service.errors import Unable
from kernelyard_service.scheduling.attempts import Attempts
from kernelyard_service.scheduling.nodes import Fleet, NodeLost, Target
from kernelyard_service.scheduling.placement import ActiveJob, Placement
from kernelyard_service.scheduling.queue import Ticket
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.pruning import disk_shortage
from kernelyard_service.storage.store import Store

T = TypeVar("T")
logger = logging.getLogger(__name__)

TICK_S = 1
"""For deadlines, and for trying the store again. Jobs start on events."""
HALT_S = 10
"""The time that a node gets to stop a job."""
NODE_FAULTS = (ErrorKind.SERVICE, ErrorKind.DEVICE)


class Scheduler:
    def __init__(
        self, store: Store, fleet: Fleet, settings: ServiceSettings, on_end: Callable[[Job], None]
    ) -> None:
        self.placement = Placement(fleet, settings)
        self.lock = threading.Lock()
        """Guards the placement. It is never held across I/O."""
        self.stopping = False
        self._store, self._fleet, self._settings, self._on_end = store, fleet, settings, on_end
        self._attempts = Attempts(settings.attempts)
        self._set_aside_at: dict[str, float] = {}
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._loop, name="scheduler", daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        for ticket in self._store.recover():
            self.enqueue(ticket)
        self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def enqueue(self, ticket: Ticket) -> None:
        with self.lock:
            self.placement.queue.add(ticket)
        self.wake()

    def halt(self, job_id: str) -> None:
        """Has the job's node stop it, and waits until the result, with all that had finished, is stored."""
        if active := self.placement.active.get(job_id):
            active.cancel.set()
            active.over.wait(HALT_S)

    def end(self, job: Job, state: State, error: Error | None = None) -> None:
        """Ends a job from outside. The result is stored first, so a restart cannot bring the job back."""
        self._finish(_ended(job, state, error), attempt=None)
        with self.lock:
            self.placement.queue.discard(job.id)
            if active := self.placement.active.get(job.id):
                active.cancel.set()

    def stop(self) -> None:
        """Gives running jobs a while to finish, and puts the rest back in the queue."""
        self.stopping = True
        self.wake()
        self._thread.join(HALT_S)
        with self.lock:
            active_jobs = list(self.placement.active.values())
        for active in active_jobs:
            if active.state != State.RUNNING:
                active.cancel.set()
        for patience in (self._settings.drain_s, HALT_S):
            deadline = time.monotonic() + patience
            for active in active_jobs:
                active.over.wait(max(0, deadline - time.monotonic()))
            for active in active_jobs:
                active.cancel.set()

    def _loop(self) -> None:
        next_sweep = 0.0
        while not self.stopping:
            self._wake.clear()
            if time.monotonic() >= next_sweep:
                with suppress(Unable):  # They stay in the queue until the store is back.
                    self._give_up()
                next_sweep = time.monotonic() + TICK_S
            self._dispatch()
            self._wake.wait(TICK_S)

    def _dispatch(self) -> None:
        with self.lock:
            waiting = len(self.placement.queue)
        nodes = self._fleet.nodes.values()
        choosing = len(nodes) > 1 and waiting
        statuses = {Target(node, s.uuid): s for node in nodes for s in node.statuses()} if choosing else {}
        # Or each job in turn would start, and end as an error.
        shortage, set_aside = disk_shortage(self._settings), self._fleet.set_aside() if waiting else {}
        for name in set_aside.keys() - self._set_aside_at.keys():
            logger.warning("node %s is set aside: %s", name, set_aside[name])
        self._set_aside_at = {name: self._set_aside_at.get(name, time.monotonic()) for name in set_aside}
        with self.lock:
            placement = self.placement
            placement.statuses, placement.paused, placement.set_aside = statuses, shortage, set_aside
            while waiting and not self.stopping and (active := placement.take()):
                name = active.ticket.id
                threading.Thread(target=self._see_through, args=(active,), name=name, daemon=True).start()

    def _give_up(self) -> None:
        patience, tries = self._settings.max_wait_s, self._settings.max_attempts
        cutoff = time.monotonic() - patience
        with self.lock:
            hopeless = [each for each in self.placement.queue if each.since < cutoff or each.deaths >= tries]
        for ticket in hopeless:
            with self.lock:
                why = self.placement.reason(ticket.selector, ticket.gpus)
            busy = Error(kind=ErrorKind.BUSY, message=f"gave up after {patience:g} s in the queue: {why}")
            error = self._died(ticket) if ticket.deaths >= tries else busy
            self.end(self._store.get(ticket.id), State.ERROR, error)
        for ticket, why in self._stranded():
            self.end(self._store.get(ticket.id), State.ERROR, Error(kind=ErrorKind.SERVICE, message=why))

    def _stranded(self) -> list[tuple[Ticket, str]]:
        """The jobs whose every node has been set aside for too long, each with the reasons."""
        cutoff = time.monotonic() - self._settings.repair_wait_s
        broken = {name for name, since in self._set_aside_at.items() if since < cutoff}
        broken -= {name for name in broken if self._fleet.strikes.reason(name)}  # It gets another chance.
        with self.lock:
            if self.placement.paused or not broken:  # Then the store has no room for their endings.
                return []
            return [
                (ticket, why)
                for (selector, _, gpus, _), line in self.placement.queue.lines.items()
                if all(group[0].node.name in broken for group in self._fleet.groups(selector, gpus))
                and (why := self.placement.all_set_aside(selector, gpus))
                for ticket in line
            ]

    def _see_through(self, active: ActiveJob) -> None:
        again = None
        try:
            if job := _insist(lambda: self._store.claim(active.ticket.id, active.booked.node.name)):
                again = self._attempt(active, job)
        finally:
            with self.lock:
                del self.placement.active[active.ticket.id]
                if again:
                    self.placement.queue.add(again)
            active.over.set()
            self.wake()

    def _attempt(self, active: ActiveJob, job: Job) -> Ticket | None:
        """Runs a claimed job. Returns its ticket if it must go back in the queue."""
        ticket, attempt, error = active.ticket, job.attempts, None
        again = False
        try:
            job = self._run(active, job)
        except NodeLost as lost:
            logger.warning("job %s: %s", job.id, lost)
            ticket = replace(ticket, deaths=ticket.deaths + 1, since=time.monotonic())
            error = self._died(ticket) if ticket.deaths >= self._settings.max_attempts else None
        except Exception as fault:
            logger.exception("job %s: could not be run", job.id)
            message = f"the service could not run the job: {fault}"
            job = _ended(job, State.ERROR, Error(kind=ErrorKind.SERVICE, message=message))
        if job.error and job.error.kind in (ErrorKind.SOURCE, *NODE_FAULTS):
            error = self._lost_upload(ticket)
            if not error and job.error.kind in NODE_FAULTS and not self.stopping:
                logger.warning(
                    "job %s: node %s failed it: %s", job.id, active.booked.node.name, job.error.message
                )
                if job.error.kind == ErrorKind.SERVICE:  # A faulty GPU is set aside alone, by its node.
                    self._fleet.strikes.note_error(active.booked.node.name, job.error.message)
                failed_on = (*ticket.failed_on, active.booked.node.name)
                ticket = replace(ticket, failed_on=failed_on, since=time.monotonic())
                again = self._has_another_node(ticket)
        if job.state in (State.PASSED, State.FAILED):
            self._fleet.strikes.note_verdict(active.booked.node.name, ticket.failed_on)
        if error:
            job = _ended(job, State.ERROR, error)
        # The signal that stops the service may have reached the workers too, so only a pass is believed.
        if job.state.ended and not again and (job.state == State.PASSED or not self.stopping):
            _insist(lambda: self._finish(job, attempt))
            return None
        self._attempts.keep(job)
        if not _insist(lambda: self._store.release(job.id, attempt, ticket.deaths)):
            self._attempts.forget(job.id)
            return None
        logger.info("job %s: back in the queue", job.id)
        return ticket

    def _run(self, active: ActiveJob, job: Job) -> Job:
        def on_event(event: Event) -> None:
            with self.lock:
                apply(job, event)
            if job.state == State.RUNNING and not active.running_at:
                active.running_at = now()
                if self.stopping:  # It got its device between the signal and `stop`.
                    active.cancel.set()

        node, log = active.booked.node, self._settings.log(job.id)
        on_event(Learned({"node": node.name}))
        active.job = job
        logger.info("job %s: attempt %d on %s", job.id, job.attempts, node.name)
        with log.open("a", encoding="utf-8") as file:
            if job.attempts > 1:
                print(f"\n--- attempt {job.attempts}, on {node.name} ---", file=file)
        uploads, files = self._settings.uploads, self._settings.files_of(job.id)
        ended = node.run(job, log=log, uploads=uploads, files=files, cancel=active.cancel, on_event=on_event)
        return Job.model_validate_json(ended.model_dump_json())  # Fails here if it could not be read back.

    def _lost_upload(self, ticket: Ticket) -> Error | None:
        """It was whole when the job was accepted, so that is the service's fault, and no node's."""
        for upload in ticket.uploads:
            with suppress(OSError), upload_path(self._settings.uploads, upload).open("rb") as archive:
                if hashlib.file_digest(archive, "sha256").hexdigest() == upload:
                    continue
            message = f"the service's copy of the upload {upload} is gone or damaged; send it again"
            return Error(kind=ErrorKind.SERVICE, message=message)
        return None

    def _has_another_node(self, ticket: Ticket) -> bool:
        with self.lock:
            return len(ticket.failed_on) < self._settings.max_attempts and bool(
                self.placement.untried(ticket)
            )

    def _finish(self, job: Job, attempt: int | None) -> None:
        if self._store.finish(self._attempts.completed(job), attempt):
            self._attempts.forget(job.id)
            logger.info("job %s: %s%s", job.id, job.state, f" ({job.error.kind})" if job.error else "")
            self._on_end(job)

    @staticmethod
    def _died(ticket: Ticket) -> Error:
        message = f"the service or its node died {ticket.deaths} times while it had this job"
        return Error(kind=ErrorKind.SERVICE, message=message)


def _ended(job: Job, state: State, error: Error | None) -> Job:
    ending = {"state": state, "error": error, "ended_at": now(), "waiting": None, "place": None}
    return job.model_copy(update=ending)


def _insist(write: Callable[[], T]) -> T:
    """Waits out a locked store or a full disk, keeping what is to be written."""
    while True:
        try:
            return write()
        except Unable as error:
            logger.warning("job %s: %s; trying again", threading.current_thread().name, error)
            time.sleep(TICK_S)
