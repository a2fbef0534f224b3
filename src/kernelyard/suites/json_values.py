"""Reads JSON and JSON Lines alike."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelyard.errors import Refused

_START = re.compile(r"\S")


def json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts. `path` is for messages."""
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while start := _START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise Refused(f"{path}, line {error.lineno}, column {error.colno}: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise Refused(f"{path}, line {line}: {error}") from None
        yield line, value
