"""What every route depends on: the token or a browser's cookie, and the service itself."""

import hmac
import time
from typing import Annotated, cast

from fastapi import Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from kernelyard_service.service import Service

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

NO_SNIFFING = {"X-Content-Type-Options": "nosniff"}
COOKIE_S = 30 * 86_400
HINT = "`kernelyard token` prints it on the service's machine"


async def require_token(http: Request, bearer: Bearer) -> None:
    """The cookie stands in for the token only to read, so no other site can make a browser run a job."""
    if is_token(http, bearer.credentials) if bearer else http.method == "GET" and _has_cookie(http):
        return
    problem = "the token is wrong" if bearer else "send the header 'Authorization: Bearer TOKEN'"
    raise HTTPException(401, f"{problem}; {HINT}", {"WWW-Authenticate": "Bearer"})


def is_token(http: Request, text: str) -> bool:
    return hmac.compare_digest(text.encode(), http.app.state.token.encode())


def give_cookie(http: Request, response: Response) -> None:
    """It is a signed date of expiry, from which the token cannot be had."""
    expiry = str(int(time.time()) + COOKIE_S)
    value, secure = f"{expiry}.{_signature(http, expiry)}", http.url.scheme == "https"
    response.set_cookie(_cookie_name(http), value, COOKIE_S, secure=secure, httponly=True, samesite="lax")


def take_cookie(http: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(http))


def _has_cookie(http: Request) -> bool:
    expiry, _, signature = http.cookies.get(_cookie_name(http), "").partition(".")
    signed = hmac.compare_digest(signature.encode(), _signature(http, expiry).encode())
    return signed and time.time() < int(expiry)


def _cookie_name(http: Request) -> str:
    """Browsers share cookies between a host's ports, and each port may be another service."""
    return f"kernelyard-{_signature(http, 'name')[:8]}"


def _signature(http: Request, text: str) -> str:
    return hmac.digest(http.app.state.token.encode(), text.encode(), "sha256").hex()


async def _service(http: Request) -> Service:
    return cast(Service, http.app.state.service)


TheService = Annotated[Service, Depends(_service)]
