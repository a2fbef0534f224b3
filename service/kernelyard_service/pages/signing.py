"""Signing in and out. The form posts to the page that was asked for, so it can lead nowhere else."""

from urllib.parse import parse_qs, quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from kernelyard_service.access.http import end_cookie, give_cookie, holder_of
from kernelyard_service.api.bodies import chunks
from kernelyard_service.pages.rendering import sign_in_form
from kernelyard_service.settings import MIB

router = APIRouter()


@router.post("/ui/sign-out")
def sign_out(http: Request) -> Response:
    response = RedirectResponse("../", 303)
    end_cookie(http, response)
    return response


@router.post("/")
@router.post("/ui/history")
@router.post("/ui/jobs/{id}")
async def sign_in(http: Request) -> Response:
    body = b"".join([chunk async for chunk in chunks(http, MIB, "send only the token")])
    token = parse_qs(body.decode(errors="replace")).get("token", [""])[0]
    if not (holder := await holder_of(http, token.strip())):
        return sign_in_form(http, wrong=True)
    name, query = quote(http.scope["path"].rpartition("/")[2]), http.scope["query_string"].decode("latin-1")
    response = RedirectResponse(f"./{name}?{query}".removesuffix("?"), 303)
    give_cookie(http, response, holder)
    return response
