"""Every refusal is `{"detail": "..."}`: it names the cause, and never repeats a source's contents."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kernelyard import schema
from kernelyard.errors import Refused
from kernelyard_service.errors import KeyReused, NoSuchJob, QueueFull, Unable

logger = logging.getLogger(__name__)

STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NoSuchJob: 404,
    KeyReused: 409,
    Refused: 422,
    QueueFull: 429,
    Unable: 503,
}
RETRY_AFTER_S = {429: 5, 503: 1}
MAX_NAMED = 8


class Problem(BaseModel):
    detail: str


def install(app: FastAPI) -> None:
    for kind, status in STATUSES.items():
        app.add_exception_handler(kind, partial(_refuse, status))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(http: Request, error: RequestValidationError) -> JSONResponse:
        return await _refuse(422, http, Refused(describe(error.errors())))

    @app.exception_handler(404)
    async def no_route(http: Request, _error: Exception) -> JSONResponse:
        path = http.scope["path"]
        advice = "leave the last / off the service's URL" if "//" in path else "/openapi.json lists them"
        return await _refuse(404, http, Refused(f"there is no route {path!r:.200}; {advice}"))

    @app.exception_handler(405)
    async def wrong_method(http: Request, error: HTTPException) -> JSONResponse:
        allowed = (error.headers or {}).get("Allow", "GET")
        detail = f"this route takes {allowed}, not {http.method}"
        return JSONResponse({"detail": detail}, 405, {"Allow": allowed})

    @app.exception_handler(OSError)
    async def bad_disk(http: Request, error: OSError) -> JSONResponse:
        logger.error("%s %r: %s", http.method, http.url.path, error)
        return await _refuse(503, http, Unable(f"the service's disk failed: {error.strerror}"))


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one line."""
    lines = list(dict.fromkeys(map(_describe, errors)))
    more = [f"and {len(lines) - MAX_NAMED} more"] if len(lines) > MAX_NAMED else []
    return "; ".join(lines[:MAX_NAMED] + more)


def _describe(error: Mapping[str, Any]) -> str:
    path = [str(part)[:80] for part in error["loc"]]
    in_source = path[:1] in (["source"], ["baseline"])
    if path[:1] == ["params"] and len(path) == 4:  # One error for each type that a value may have.
        return f"params.{path[1]}: each value must be a finite number, a string or a boolean"
    where = ".".join(path) or "the request"
    if error["type"] == "extra_forbidden":
        if path[0] == "query":
            return f"unknown query parameter {path[-1]!r}; /openapi.json lists the valid ones"
        valid = (schema.Source if in_source else schema.Request).model_fields
        return f"unknown field {where!r}; valid: {', '.join(valid)}"
    value = error["input"]
    shown = f" (got {value!r:.80})" if path and not in_source and isinstance(value, str | int | float) else ""
    return f"{where}: {error['msg'].removeprefix('Value error, ')}{shown}"


async def _refuse(status: int, _http: Request, error: Exception) -> JSONResponse:
    headers = {"Retry-After": str(RETRY_AFTER_S[status])} if status in RETRY_AFTER_S else None
    return JSONResponse({"detail": str(error)}, status, headers)
