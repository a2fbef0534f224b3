"""A case's history, or the suites and cases to choose from."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import field_validator

from kernelyard.errors import Refused
from kernelyard.report.history import steps, tables, title
from kernelyard.schema import History
from kernelyard_service.access.http import TheService
from kernelyard_service.pages.rendering import page, page_router
from kernelyard_service.pairs import filled
from kernelyard_service.storage.history import Selection

router = page_router()


class Search(Selection):
    _filled = field_validator("label", mode="before")(filled)


@router.get("/ui/history")
def history_page(http: Request, service: TheService, search: Annotated[Search, Query()]) -> Response:
    suites = service.histories.suites()
    if suites and search.suite not in suites and "suite" not in http.query_params:
        search.suite = suites[0]
    try:
        modes = service.histories.modes(search)
        search.mode = search.mode if search.mode in modes else next(iter(modes), None)
        history, refusal = service.histories.find(search), None
    except Refused as error:  # A job links to each of its cases, which may never have been timed.
        modes, history, refusal = [], History(suite=search.suite, cases=[], trends=[]), str(error)
    others = [label for label in search.label if label.partition("=")[0].strip() != "branch"]
    return page(
        http,
        "history.html",
        title=title(history),
        suites=suites,
        search=search,
        query=search.model_dump(exclude_defaults=True),
        modes=modes,
        refusal=refusal,
        branches={name: [*others, f"branch={name}"] for name in history.branches},
        steps=steps(history),
        tables=tables(history),
    )
