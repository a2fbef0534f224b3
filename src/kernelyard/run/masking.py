"""Hides known secrets in what a job prints, reports and keeps.

It stops accidents. A job that means to leak a secret can encode it.
"""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, unquote

from pydantic import BaseModel

from kernelyard.sources.credentials import HIDDEN

T = TypeVar("T")

MIN_LENGTH = 6
"""Shorter text turns up by chance, and masking it would both garble the log and give it away."""
MIN_LINE, PIECES = 16, range(200, 4, -1)
_STARS = HIDDEN.encode()
# Programs act on these, so a password that happens to be "triton" or "failed" must not change them.
_IDENTIFIERS = {
    "device",
    "impl",
    "kind",
    "outcome",
    "params",
    "sha256",
    "state",
    "status",
    "timings",
    "versus",
}


@dataclass(frozen=True)
class Mask:
    _forms: tuple[bytes, ...] = ()
    """The longest first, since one may hold another."""

    @classmethod
    def of(cls, secrets: Iterable[str]) -> Self:
        forms = {form for secret in secrets if len(secret) >= MIN_LENGTH for form in _spellings(secret)}
        return cls(tuple(sorted((form for form in forms if len(form) >= MIN_LENGTH), key=len, reverse=True)))

    def __bool__(self) -> bool:
        return bool(self._forms)

    def output(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form, _STARS)
        if b"..." in data:  # As pytest shortens a long value, it leaves the two ends.
            for form in self._forms:
                if form[: PIECES[-1]] in data or form[-PIECES[-1] :] in data:
                    for size in (size for size in PIECES if size < len(form)):
                        data = data.replace(form[:size] + b"...", _STARS + b"...")
                        data = data.replace(b"..." + form[-size:], b"..." + _STARS)
        return data

    def undecided(self, data: bytes) -> int:
        """How many of the last bytes may be a secret whose rest has not been written yet."""
        longest = len(self._forms[0]) if self._forms else 0
        start = len(data)
        for index in range(len(data) - 1, max(-1, len(data) - longest), -1):
            tail = data[index:]
            if any(len(tail) < len(form) and form.startswith(tail) for form in self._forms):
                start = index
        while True:  # Nor may the cut fall inside a whole one.
            inside = (
                data.find(form, max(0, start - len(form) + 1), start + len(form) - 1) for form in self._forms
            )
            if (earlier := min((index for index in inside if index >= 0), default=start)) == start:
                return len(data) - start
            start = earlier

    def file(self, content: bytes) -> bytes:
        """The size stays, so that offsets in a binary file still hold."""
        for form in self._forms:
            content = content.replace(form, b"*" * len(form))
        return content

    def result(self, value: T) -> T:
        """A copy of an event or an error, with all its text masked."""
        return cast(T, self._walk(value)) if self else value

    def _walk(self, value: Any) -> Any:
        if type(value) is str:
            data = value.encode(errors="surrogatepass")
            return value if (masked := self.output(data)) == data else masked.decode(errors="replace")
        if isinstance(value, list):
            return list(map(self._walk, value))
        if isinstance(value, dict):
            return {name: item if name in _IDENTIFIERS else self._walk(item) for name, item in value.items()}
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._walk(dict(value)))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(
                value, **self._walk({each.name: getattr(value, each.name) for each in fields(value)})
            )
        return value


def _spellings(secret: str) -> set[bytes]:
    """As it is, and as a URL, Python, JSON and a Basic authorization header write it. A key's lines too."""
    texts = {
        secret,
        unquote(secret),
        *(line.strip() for line in secret.splitlines() if len(line) >= MIN_LINE),
    }
    texts |= {escaped[1:-1] for text in texts for escaped in (repr(text), json.dumps(text))}
    forms = {text.encode(errors="surrogateescape") for text in texts}
    plain = unquote(secret).encode(errors="surrogateescape")
    return forms | {quote(plain, safe="").encode(), base64.b64encode(plain)}
