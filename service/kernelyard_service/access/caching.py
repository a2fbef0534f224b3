"""Forbids browsers and proxies to keep a reply, which they would show again after a sign-out."""

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PUBLIC_FILES = "/ui/static/"


def never_cached(app: ASGIApp) -> ASGIApp:
    """Middleware, so that no route can forget it."""

    async def marked(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start" and not scope["path"].startswith(PUBLIC_FILES):
                MutableHeaders(scope=message)["Cache-Control"] = "no-store"
            await send(message)

        await app(scope, receive, send_marked)

    return marked
