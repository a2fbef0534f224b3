"""Named tokens and cookies, against the real service."""

import hmac
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from kernelyard.errors import Refused
from kernelyard_service.access.tokens import Tokens
from kernelyard_service.storage.database import Database
from tests.serving import suite_request


@pytest.fixture
def tokens(server):
    with closing(Database(server.state_dir / "jobs.db")) as database:
        yield (tokens := Tokens(database))
        for holder in tokens.holders():
            tokens.revoke(holder.name)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def visitor(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as visitor:
        yield visitor


def sign_in(visitor, token):
    """The header that a copy of the cookie makes."""
    reply = visitor.post("/", data={"token": token})
    visitor.cookies.clear()
    return {"Cookie": reply.headers["Set-Cookie"].partition(";")[0]}


def routes(visitor, job):
    for path, methods in visitor.get("/openapi.json").json()["paths"].items():
        yield from ((method, path.format(id=job.id, name="a.txt")) for method in methods)


@pytest.mark.slow
def test_the_commands(server, visitor):
    def token(*words):
        command = [sys.executable, "-m", "kernelyard", "token", *words]
        return subprocess.run(command, env=server.env, capture_output=True, text=True)

    made = token("create", "ci", "--role", "submit")
    [secret] = made.stdout.splitlines()
    assert (made.returncode, made.stderr) == (0, "")
    assert visitor.get("/jobs", headers=bearer(secret)).status_code == 200
    listed = token("list").stdout
    assert listed.splitlines()[1].split()[:2] == ["ci", "submit"] and secret not in listed
    assert not any(secret.encode() in path.read_bytes() for path in server.state_dir.glob("jobs.db*"))
    assert token("revoke", "ci").returncode == 0
    assert visitor.get("/jobs", headers=bearer(secret)).status_code == 401
    assert token().stdout == f"{server.token}\n"


def test_a_viewer_reads_everything_and_changes_nothing_and_nothing_is_cached(tokens, visitor, passed):
    headers = bearer(tokens.create("reviewer", "view"))
    for method, path in [*routes(visitor, passed), ("get", "/"), ("get", f"/ui/jobs/{passed.id}")]:
        reply = visitor.request(method, path, headers=headers)
        assert reply.status_code == (200 if method == "get" else 403), path
        assert reply.headers.get_list("Cache-Control") == ["no-store"], path
    assert "'reviewer' may only view" in visitor.post("/bench", headers=headers).json()["detail"]


def test_a_job_records_its_sender_who_cannot_choose_it(server, tokens, visitor, passed):
    headers = bearer(tokens.create("ci", "submit"))
    assert visitor.post("/test", json=suite_request(sender="owner"), headers=headers).status_code == 422
    sent = visitor.post("/test", json=suite_request(), headers=headers).json()
    cancelled = visitor.post(f"/jobs/{sent['id']}/cancel", headers=headers).json()
    tokens.revoke("ci")
    [listed] = server.client.jobs(limit=1)
    assert (sent["sender"], cancelled["sender"], listed.sender, passed.sender) == ("ci", "ci", "ci", "owner")


def test_a_cookie_only_reads_whatever_its_token_may_do(tokens, visitor):
    cookie = sign_in(visitor, tokens.create("ci", "submit"))
    assert visitor.get("/jobs", headers=cookie).status_code == 200
    assert visitor.post("/bench", headers=cookie).status_code == 401


def test_revoking_ends_a_token_and_its_cookies_for_good(tokens, visitor):
    revoked, kept = tokens.create("José M.", "view"), tokens.create("other", "view")
    theirs, others = ([bearer(token), sign_in(visitor, token)] for token in (revoked, kept))
    assert {visitor.get("/jobs", headers=headers).status_code for headers in theirs} == {200}
    tokens.revoke(" Jose\u0301 M.\r\n")
    assert {visitor.get("/jobs", headers=headers).status_code for headers in theirs} == {401}
    tokens.create("José M.", "view")
    assert {visitor.get("/jobs", headers=headers).status_code for headers in theirs} == {401}
    assert visitor.post("/", data={"token": revoked}).status_code == 401
    assert {visitor.get("/jobs", headers=headers).status_code for headers in others} == {200}


def test_signing_out_ends_that_cookie_on_the_server_and_no_other(server, visitor):
    first, second = sign_in(visitor, server.token), sign_in(visitor, server.token)
    for headers in (first, first, {}):
        assert visitor.post("/ui/sign-out", headers=headers).status_code == 303
    assert [visitor.get("/jobs", headers=headers).status_code for headers in (first, second)] == [401, 200]


def test_the_first_releases_cookie_works_until_it_is_signed_out(server, visitor):
    name = hmac.digest(server.token.encode(), b"name", "sha256").hex()[:8]
    expiry = str(int(time.time()) + 600)
    signature = hmac.digest(server.token.encode(), expiry.encode(), "sha256").hex()
    cookie = {"Cookie": f"kernelyard-{name}={expiry}.{signature}"}
    assert visitor.get("/jobs", headers=cookie).status_code == 200
    visitor.post("/ui/sign-out", headers=cookie)
    assert visitor.get("/jobs", headers=cookie).status_code == 401


@pytest.mark.slow
def test_requests_under_way_get_nothing_more_once_revoked(server, tokens, visitor, held, gate):
    headers = bearer(tokens.create("reviewer", "view"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(visitor.get, f"/jobs/{held}?wait=60", headers=headers)
        with visitor.stream("GET", f"/jobs/{held}/log?follow=true", headers=headers) as log:
            lines = log.iter_lines()
            assert "holding" in lines
            tokens.revoke("reviewer")
            gate.touch()
            assert list(lines) == []
        assert waiting.result().status_code == 401
    assert server.job(held, wait=60).state == "passed"
    assert "passed" in server.log(held)


@pytest.mark.parametrize(
    ("name", "words"),
    [("", "1 to 64"), ("a" * 65, "1 to 64"), ("a\nb", "1 to 64"), ("Owner", "own token"), ("ci ", "already")],
)
def test_bad_names_are_refused(tokens, name, words):
    first = tokens.create("ci", "view")
    with pytest.raises(Refused, match=words):
        tokens.create(name, "submit")
    assert tokens.holders() == [tokens.holder_of(first)]


@pytest.mark.parametrize(("name", "words"), [("nobody", "token list"), ("owner", "KERNELYARD_TOKEN")])
def test_only_a_named_token_can_be_revoked(tokens, name, words):
    with pytest.raises(Refused, match=words):
        tokens.revoke(name)
