"""What the pages share: templates, headers, addresses, and refusals that are pages too."""

import re
from collections.abc import Callable, Coroutine
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined

from kernelyard.report.wording import case_pairs, cause, printable, subject
from kernelyard_service.access.http import NO_SNIFFING, require_token
from kernelyard_service.api.problems import STATUSES, describe

POLICY = "default-src 'self'; base-uri 'self'; form-action 'self'; frame-ancestors 'none'"
HEADERS = {"Content-Security-Policy": POLICY, "Cache-Control": "no-store", **NO_SNIFFING}


def address(path: str, **query: object) -> str:
    """Relative to the service's root. Empty parameters are left out."""
    text = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{path}?{text}" if text else path


def _split_at(text: str, words: list[str]) -> list[str]:
    return re.split(f"({'|'.join(map(re.escape, words))})", text) if words else [text]


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_templates.globals |= {"address": address, "case_pairs": case_pairs, "cause": cause, "subject": subject}
_templates.filters["column_name"] = lambda cell: f"{cell.text} {cell.marks}".strip()
_templates.filters["split_at"] = _split_at
_templates.filters["runs"] = lambda blocks: groupby(blocks, lambda block: type(block).__name__)


def page(http: Request, template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    root = "../" * (http.scope["path"].count("/") - 1) or "./"  # Relative, so that a proxy may add a prefix.
    return HTMLResponse(_templates.get_template(template).render(root=root, **context), status, HEADERS)


def sign_in_form(http: Request, wrong: bool = False) -> HTMLResponse:
    response = page(http, "sign_in.html", 401, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def no_such_page(status: int, otherwise: Callable[..., Any], http: Request, error: Exception) -> Any:
    """An address under /ui was typed into a browser. Any other is the API's."""
    if not f"{http.scope['path']}/".startswith("/ui/"):
        return await otherwise(http, error)
    response = page(http, "problem.html", status, detail=f"There is no page at {http.scope['path']!r:.200}.")
    response.headers.update(getattr(error, "headers", None) or {})  # A 405 names what is allowed.
    return response


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(http: Request) -> Response:
            try:
                return await handle(http)
            except HTTPException as error:
                if error.status_code != 401:
                    raise
                return sign_in_form(http)
            except RequestValidationError as error:
                return page(http, "problem.html", 422, detail=describe(error.errors()))
            except tuple(STATUSES) as error:
                return page(http, "problem.html", STATUSES[type(error)], detail=str(error))

        return handle_or_explain


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, dependencies=[Depends(require_token)])
