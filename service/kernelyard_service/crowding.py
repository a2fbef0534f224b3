"""Each waiting client holds a file descriptor. This keeps enough of them for jobs and for other requests."""

import sys
from contextlib import suppress

from starlette.datastructures import QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MOST_FILES = 65_536
"""Not the hard limit, which can be a billion: some programs close every possible descriptor."""


def raise_file_limit() -> int:
    """Gives the number of files that this process may now have open."""
    if sys.platform == "win32":
        return MOST_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, MOST_FILES)
    with suppress(ValueError, OSError):  # macOS has a lower limit than it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class WaitingRoom:
    """Turns away the requests that would wait, once `seats` of them do."""

    def __init__(self, app: ASGIApp, seats: int) -> None:
        self._app, self._seats = app, seats
        self._taken = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = QueryParams(scope.get("query_string", b""))
        if all(query.get(name, "0").lower() in ("0", "0.0", "false") for name in ("wait", "follow")):
            return await self._app(scope, receive, send)
        if self._taken >= self._seats:
            detail = (
                f"{self._seats} clients are waiting, which is all that the service's limit on open files "
                "allows; try again, or raise its hard limit (ulimit -Hn)"
            )
            refusal = JSONResponse({"detail": detail}, 503, {"Retry-After": "2", "Connection": "close"})
            return await refusal(scope, receive, send)
        self._taken += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._taken -= 1
