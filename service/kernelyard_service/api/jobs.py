"""Submitting, reading, listing and cancelling jobs."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field, TypeAdapter

from kernelyard.report import MEDIA_TYPES, render
from kernelyard.schema import Format, Input, Job, Kind, Mode, State
from kernelyard_service.access.http import NO_SNIFFING, TheService, require_token_again
from kernelyard_service.api.bodies import chunks, parse_request
from kernelyard_service.pairs import Pairs, split
from kernelyard_service.service import Service
from kernelyard_service.settings import MIB
from kernelyard_service.storage.store import Filter

router = APIRouter(tags=["jobs"])


class Reply(Input):
    wait: float | None = Field(default=None, ge=0, le=86_400)
    """Hold the reply until the job ends (200) or this many seconds are up (202)."""
    format: Format = "json"
    """The form of an ended job. One that has not ended is always JSON."""
    mode: Mode | None = None
    """With `format=svg`: the mode to draw. The job's first if absent."""
    check: bool = False
    """Reply 424 unless the job has passed."""


class Page(Input):
    state: State | None = None
    kind: Kind | None = None
    suite: str | None = None
    label: Pairs = Field(default=[])
    """NAME=VALUE. A job must have them all."""
    before: str | None = None
    """A job's id: list older ones. The Link header has the next page."""
    limit: int = Field(default=50, ge=1, le=500)


Key = Annotated[str | None, Header(alias="Idempotency-Key", max_length=256)]
_JOBS = TypeAdapter(list[Job])
_REPORTS: dict[str, Any] = {media.partition(";")[0]: {} for media in MEDIA_TYPES.values()}
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"model": Job, "content": _REPORTS, "description": "The job."},
    202: {"model": Job, "content": _REPORTS, "description": "The job is accepted, and may not have ended."},
    424: {"model": Job, "content": _REPORTS, "description": "With `check`: the job has not passed."},
}
_REQUEST = {"$ref": "#/components/schemas/Request"}
_BODY = {"requestBody": {"content": {"application/json": {"schema": _REQUEST}}}}


@router.post("/bench", responses=_REPLIES, openapi_extra=_BODY)
async def bench(
    http: Request, service: TheService, reply: Annotated[Reply, Query()], key: Key = None
) -> Response:
    """Queue a job that checks and times a suite. An empty body runs the default table."""
    return await _submit("bench", http, service, reply, key)


@router.post("/test", responses=_REPLIES, openapi_extra=_BODY)
async def test(
    http: Request, service: TheService, reply: Annotated[Reply, Query()], key: Key = None
) -> Response:
    """Queue a job that runs a suite's checks, or a source's pytest."""
    return await _submit("test", http, service, reply, key)


@router.get("/jobs/{id}", responses=_REPLIES)
async def read_job(id: str, http: Request, service: TheService, reply: Annotated[Reply, Query()]) -> Response:
    if reply.wait is None:
        return await run_in_threadpool(lambda: _respond(service.job(id), http, reply, 200))
    return await _hold(id, http, service, reply)


@router.get("/jobs", response_model=list[Job])
def list_jobs(http: Request, service: TheService, page: Annotated[Page, Query()]) -> Response:
    """The newest jobs first, without their rows and tests."""
    where = Filter(page.state, page.kind, page.suite, split(page.label), page.before)
    found = service.jobs(where, page.limit + 1)
    response = Response(_JOBS.dump_json(found[: page.limit]), media_type="application/json")
    if len(found) > page.limit:
        query = http.url.include_query_params(before=found[page.limit - 1].id).query
        response.headers["Link"] = f'<jobs?{query}>; rel="next"'
    return response


@router.post("/jobs/{id}/cancel")
def cancel_job(id: str, service: TheService) -> Job:
    """Stop a job. One that has already ended keeps its result."""
    return service.cancel(id)


async def _submit(kind: Kind, http: Request, service: Service, reply: Reply, key: str | None) -> Response:
    limit = service.settings.max_body_mib * MIB
    body = b"".join([chunk async for chunk in chunks(http, limit, "send large sources to POST /sources")])
    sender = (await require_token_again(http)).name
    job = await run_in_threadpool(lambda: service.submit(kind, parse_request(body), key or None, sender))
    if reply.wait is not None:
        return await _hold(job.id, http, service, reply)
    return await run_in_threadpool(_respond, job, http, reply, 202)


async def _hold(job_id: str, http: Request, service: Service, reply: Reply) -> Response:
    with service.endings.watch(job_id) as over:
        job = await run_in_threadpool(service.job, job_id)
        if reply.wait and not job.state.ended:
            hang_up = asyncio.create_task(_set_on_hang_up(http, over))
            with suppress(TimeoutError):
                await asyncio.wait_for(over.wait(), reply.wait)
            hang_up.cancel()
            await require_token_again(http)
            job = await run_in_threadpool(service.job, job_id)
    if service.endings.closed and not job.state.ended:
        detail = f"the service is stopping; job {job.id} is kept, and runs when it is back"
        raise HTTPException(503, detail, {**_headers(job), "Retry-After": "1"})
    return await run_in_threadpool(_respond, job, http, reply, 200 if job.state.ended else 202)


async def _set_on_hang_up(http: Request, event: asyncio.Event) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    event.set()


def _respond(job: Job, http: Request, reply: Reply, status: int) -> Response:
    if reply.check and job.state != State.PASSED:
        status = 424
    if reply.format == "json" or not job.state.ended:
        brief = not job.state.ended and "return=minimal" in http.headers.get("Prefer", "")
        text = job.model_dump_json(exclude={"rows", "tests"} if brief else None)
        return Response(text, status, _headers(job), "application/json")
    return Response(render(job, reply.format, reply.mode), status, _headers(job), MEDIA_TYPES[reply.format])


def _headers(job: Job) -> dict[str, str]:
    return {"Location": f"/jobs/{job.id}", "Kernelyard-State": job.state, **NO_SNIFFING}
