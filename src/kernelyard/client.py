"""A service's HTTP API from Python. Every call is safe to repeat, and is repeated through a restart."""

import codecs
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import TypeAdapter, ValidationError

from kernelyard.errors import Refused
from kernelyard.report.wording import case_pairs
from kernelyard.schema import NEWER, DeviceStatus, Format, History, Job, Kind, Mode, Request, State, SuiteInfo
from kernelyard.settings import Settings

T = TypeVar("T")

FIRST_CONTACT_S = 15
"""A service that has never answered is more likely a wrong address than a restart."""
TIMEOUT_S = 60
PAGE = 500


class Unavailable(Exception):
    """The service is unreachable or at fault, and stayed so."""


class Client:
    """Raises `Refused` for a 4xx reply, and `Unavailable` once `retry_s` of trying has not helped."""

    def __init__(self, url: str, token: str | None, retry_s: float | None = None) -> None:
        url, token = url.strip(), (token or "").removeprefix("\N{BOM}").strip()
        if not (token.isascii() and token.isprintable()):
            raise Refused("the token must be one line of ASCII text")
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise Refused(f"the server's URL is not valid: {error}") from None
        if base.scheme not in ("http", "https") or not base.host or base.userinfo:
            raise Refused("the server's URL must be http://HOST[:PORT] or https://HOST[:PORT]")
        self.url = str(base).rstrip("/")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        timeout = httpx.Timeout(TIMEOUT_S, connect=10)
        self._http = httpx.Client(base_url=base, headers=headers, timeout=timeout)
        self._retry_s = Settings().retry_s if retry_s is None else retry_s
        self._answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def submit(self, kind: Kind, request: Request, key: str | None = None) -> Job:
        """Queues one job, however often the call has to be repeated."""
        headers = {"Idempotency-Key": key or uuid.uuid4().hex, "Content-Type": "application/json"}
        # An older service refuses fields that it does not know, so only those in use are sent.
        body = request.model_dump_json(exclude_defaults=True)
        return self._call(Job, "POST", f"/{kind}", content=body, headers=headers)

    def job(self, id: str, wait: float = 0, *, brief: bool = False) -> Job:
        """The job, once it has ended or `wait` seconds are up. If `brief`, it has no rows until it ends."""
        headers = {"Prefer": "return=minimal"} if brief else {}  # An older service ignores a header.
        timeout = httpx.Timeout(TIMEOUT_S + wait, connect=10)
        return self._call(Job, "GET", _job_path(id), params={"wait": wait}, headers=headers, timeout=timeout)

    def report(self, id: str, format: Format) -> str:
        """An ended job, as the service renders it. A plain client cannot draw `svg` itself."""
        return self._send("GET", _job_path(id), params={"format": format}).text

    def page(self, id: str) -> str:
        """The job's address for a browser."""
        return f"{self.url}/ui{_job_path(id)}"

    def jobs(
        self,
        *,
        state: State | str | None = None,
        kind: Kind | None = None,
        suite: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
    ) -> list[Job]:
        """The newest jobs that match, without their rows and tests."""
        params = _query(state=state, kind=kind, suite=suite, label=case_pairs(labels or {}))
        found: list[Job] = []
        while len(found) < limit:
            params["limit"] = min(PAGE, limit - len(found))
            page = self._call(list[Job], "GET", "/jobs", params=params)
            found += page
            if len(page) < PAGE:
                break
            params["before"] = page[-1].id
        return found

    def history(
        self,
        suite: str,
        params: Mapping[str, object] | None = None,
        *,
        impls: Sequence[str] | None = None,
        mode: Mode | None = None,
        device: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int = 50,
    ) -> History:
        """One case's newest figures. If `params` leaves several cases, only their list."""
        param, label = case_pairs(params or {}), case_pairs(labels or {})
        query = _query(
            suite=suite, param=param, impl=impls, mode=mode, device=device, label=label, limit=limit
        )
        return self._call(History, "GET", "/history", params=query)

    def log(self, id: str, follow: bool = False) -> Iterator[str]:
        """The log in pieces, which need not be lines. With `follow`, it goes on until the job ends."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        offset, complete = 0, False
        while not complete:
            part = {"follow": follow, "offset": offset}
            response = self._send("GET", f"{_job_path(id)}/log", stream=True, params=part)
            try:
                for chunk in response.iter_bytes():
                    offset += len(chunk)
                    yield decoder.decode(chunk)
                # A service that stops also ends the stream, so only a read of an ended job's log is final.
                complete = not follow or self._had_ended(id, response.headers["Kernelyard-State"])
            except httpx.TransportError:
                time.sleep(0.2)
            finally:
                response.close()
        if rest := decoder.decode(b"", final=True):
            yield rest

    def file(self, id: str, name: str) -> bytes:
        """One of those that the job's `files` lists."""
        return self._send("GET", f"{_job_path(id)}/files/{quote(name)}").content

    def cancel(self, id: str) -> Job:
        return self._call(Job, "POST", f"{_job_path(id)}/cancel")

    def upload(self, path: Path) -> str:
        """Sends a tar.gz, and returns the id for `Source.upload`."""
        with path.open("rb") as file:
            return self._call(dict[str, str], "POST", "/sources", file=file)["id"]

    def gpus(self) -> list[DeviceStatus]:
        return self._call(list[DeviceStatus], "GET", "/gpus")

    def suites(self) -> list[SuiteInfo]:
        return self._call(list[SuiteInfo], "GET", "/suites")

    def _had_ended(self, id: str, state: str) -> bool:
        if state in list(State):
            return State(state).ended
        job = self.job(id, brief=True)
        return job.state == state and job.state.ended

    def _call(self, shape: type[T], method: str, path: str, **options: Any) -> T:
        response = self._send(method, path, **options)
        try:
            # A newer service's jobs may hold requests with fields that this client would refuse to send.
            return TypeAdapter(shape).validate_json(response.content, extra="ignore", context=NEWER)
        except ValidationError:
            raise Unavailable(f"{self.url} did not reply as a Kernelyard service does") from None

    def _send(
        self, method: str, path: str, stream: bool = False, file: BinaryIO | None = None, **options: Any
    ) -> httpx.Response:
        """`file` is the body, which each attempt reads from its start."""
        deadline, pause = None, 0.05
        while True:
            if file:
                file.seek(0)
                options["content"] = file
            failure: Exception
            try:
                response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
                self._answered = True
                if response.is_success:
                    return response
                failure = self._failure(response)
                if response.status_code < 500 and response.status_code != 429:
                    raise failure
                if (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = float(asked)
            except httpx.TransportError as error:
                failure = Unavailable(f"cannot reach {self.url}: {error or type(error).__name__}")
            patience = self._retry_s if self._answered else min(self._retry_s, FIRST_CONTACT_S)
            deadline = deadline or time.monotonic() + patience
            if time.monotonic() + pause > deadline:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def _failure(self, response: httpx.Response) -> Exception:
        response.read()
        try:
            detail = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):  # From a proxy, or from some other server.
            moved = f" to {response.headers['Location']}" if response.has_redirect_location else ""
            detail = f"{self.url} replied {response.status_code} {response.reason_phrase}{moved}"
        return Unavailable(detail) if response.is_server_error else Refused(detail)


def _query(**filters: Any) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value}


def _job_path(id: str) -> str:
    if not (id := id.strip()).strip(".") or "/" in id:
        raise Refused(f"{id!r} is not a job's id")
    return f"/jobs/{quote(id, safe='')}"
