"""What the commands share: exit codes, output, and reaching a service."""

import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelyard.client import Client
from kernelyard.errors import Refused
from kernelyard.report.wording import printable
from kernelyard.settings import Settings

LOCAL_SERVER = "http://127.0.0.1:8000"

Server = Annotated[
    str | None, typer.Option(envvar="KERNELYARD_SERVER", metavar="URL", help="The service to use.")
]
Labelled = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only jobs with this label.")]

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    REFUSED = 2
    SERVICE = 3
    INTERRUPTED = 130


def say(text: str) -> None:
    stderr.print(printable(text))


def print_report(text: str) -> None:
    # Tables have µ and ×, and a Windows pipe would otherwise get the local code page.
    sys.stdout.buffer.write(text.rstrip("\n").encode() + b"\n")
    sys.stdout.flush()


def save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from None


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=1000).print(table)  # Wide, so that no id is ever cut short.


def connect(server: str | None) -> Client:
    """On the service's own machine, the token that it made is used."""
    settings, url = Settings(), server or LOCAL_SERVER
    token = settings.token
    if token is None and _is_loopback(url):
        with suppress(OSError):  # The service then says that a token is needed.
            token = settings.kept_token()
    return Client(url, token)


def _is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"(https?://)?(127\.0\.0\.1|localhost|\[::1\])(:\d+)?/?", url.strip()))
