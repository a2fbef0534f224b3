"""What every route depends on: a token or a browser's cookie, and the service itself."""

import hmac
from typing import Annotated, cast

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from kernelyard_service.access.cookies import COOKIE_S, Cookies
from kernelyard_service.access.tokens import OWNER, Holder, Tokens
from kernelyard_service.service import Service

_bearer = HTTPBearer(auto_error=False)
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]

NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
HINT = "`kernelyard token` prints it on the service's machine"


async def require_token(http: Request, bearer: Bearer) -> Holder:
    """The cookie stands in for a token only to read, so no other site can make a browser run a job."""
    holder, reads = None, http.method == "GET"
    if bearer:
        holder = await holder_of(http, bearer.credentials)
    elif reads and (cookie := http.cookies.get(_cookies(http).name)):
        holder = await run_in_threadpool(_cookies(http).holder_of, cookie)
    if not holder:
        problem = (
            "the token is wrong, or revoked" if bearer else "send the header 'Authorization: Bearer TOKEN'"
        )
        raise HTTPException(401, f"{problem}; {HINT}", {"WWW-Authenticate": "Bearer"})
    if not reads and holder.role != "submit":
        advice = "this takes one made with `kernelyard token create NAME --role submit`"
        raise HTTPException(403, f"the token {holder.name!r} may only view; {advice}")
    return holder


async def require_token_again(http: Request) -> Holder:
    """For a request that has lasted: its token may have been revoked since, or its cookie signed out."""
    return await require_token(http, await _bearer(http))


def is_token(http: Request, text: str) -> bool:
    """Whether it is the service's own."""
    return hmac.compare_digest(text.encode(), http.app.state.token.encode())


async def holder_of(http: Request, token: str) -> Holder | None:
    if is_token(http, token):
        return OWNER
    return await run_in_threadpool(cast(Tokens, http.app.state.tokens).holder_of, token)


def give_owners_cookie(http: Request, response: Response) -> None:  # Released as `give_cookie`.
    give_cookie(http, response, OWNER)


def give_cookie(http: Request, response: Response, holder: Holder) -> None:
    cookies, secure = _cookies(http), http.url.scheme == "https"
    value = cookies.issue(holder)
    response.set_cookie(cookies.name, value, COOKIE_S, secure=secure, httponly=True, samesite="lax")


def end_cookie(http: Request, response: Response) -> None:
    """On the server too, so that a copy of it is worth nothing."""
    cookies = _cookies(http)
    cookies.end(http.cookies.get(cookies.name, ""))
    response.delete_cookie(cookies.name)


def _cookies(http: Request) -> Cookies:
    return cast(Cookies, http.app.state.cookies)


async def _service(http: Request) -> Service:
    return cast(Service, http.app.state.service)


TheService = Annotated[Service, Depends(_service)]
