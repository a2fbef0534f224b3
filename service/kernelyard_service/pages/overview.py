"""The front page: devices, the queue, and recent jobs."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, field_validator

from kernelyard.schema import State
from kernelyard_service.access.http import TheService
from kernelyard_service.pages.rendering import page, page_router
from kernelyard_service.pairs import Pairs, filled, split
from kernelyard_service.storage.store import Filter

router = page_router()

RECENT = 50
QUEUED = 20


class Search(BaseModel):
    state: State | None = None
    suite: str | None = None
    label: Pairs = []
    before: str | None = None

    _filled = field_validator("label", mode="before")(filled)

    @field_validator("state", "suite", mode="before")
    @classmethod
    def _unless_empty(cls, text: str | None) -> str | None:
        return (text or "").strip() or None


@router.get("/")
def overview(http: Request, service: TheService, search: Annotated[Search, Query()]) -> Response:
    where = Filter(search.state, suite=search.suite, labels=split(search.label), before=search.before)
    recent = service.jobs(where, RECENT + 1)
    return page(
        http,
        "overview.html",
        devices=service.fleet.statuses(),
        counts=service.unfinished(),
        queue=service.upcoming(QUEUED),
        search=search,
        states=list(State),
        recent=recent[:RECENT],
        has_older=len(recent) > RECENT,
    )
