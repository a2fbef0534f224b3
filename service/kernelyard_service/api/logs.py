"""A job's log, whole or as it grows."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import Field

from kernelyard.schema import Input
from kernelyard_service.access.http import NO_SNIFFING, TheService, require_token_again
from kernelyard_service.service import Service
from kernelyard_service.storage.logs import read_log

router = APIRouter(tags=["jobs"])

POLL_S = 0.2
MOST_POLLS_PER_S = 1000
"""For all clients together, so that thousands of them leave time for other requests."""


class Part(Input):
    follow: bool = False
    """Keep sending until the job ends."""
    offset: int = Field(default=0, ge=0, le=1 << 40)
    """Bytes to skip, to resume after a broken connection."""


@router.get("/jobs/{id}/log", response_class=PlainTextResponse)
def job_log(id: str, http: Request, service: TheService, part: Annotated[Part, Query()]) -> StreamingResponse:
    """What the job's builds and workers printed."""
    job = service.job(id)
    if job.state.ended and job.started_at and not service.settings.log(job.id).exists():
        raise HTTPException(410, f"the log of job {job.id} has been pruned")
    headers = {"Kernelyard-State": job.state, **NO_SNIFFING, "X-Accel-Buffering": "no"}
    return StreamingResponse(_stream(http, service, job.id, part), headers=headers, media_type="text/plain")


async def _stream(http: Request, service: Service, job_id: str, part: Part) -> AsyncIterator[bytes]:
    path, offset = service.settings.log(job_id), part.offset
    with service.endings.watch(job_id) as over:
        if not part.follow or (await run_in_threadpool(service.job, job_id)).state.ended:
            over.set()
        while True:
            last_pass = over.is_set()
            while _size(path) > offset and (chunk := await run_in_threadpool(read_log, path, offset)):
                try:
                    await require_token_again(http)
                except HTTPException:  # Too late for a status. The client's next request gets one.
                    return
                offset += len(chunk)
                yield chunk
            if last_pass:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(over.wait(), max(POLL_S, service.endings.watchers / MOST_POLLS_PER_S))


def _size(path: Path) -> int:
    """Far cheaper than a turn in a thread, and most polls find nothing new."""
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
