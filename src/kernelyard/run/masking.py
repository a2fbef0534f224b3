"""Hides known secrets in what a job prints, reports and keeps.

It stops accidents. A job that means to leak a secret can encode it.
"""

import base64
import html
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, quote_plus, unquote

from pydantic import BaseModel

from kernelyard.sources.credentials import HIDDEN

T = TypeVar("T")

MIN_LENGTH = 6
"""Shorter text turns up by chance, and masking it would both garble the log and give it away."""
MIN_LINE, LONG_TEXT = 16, 200
PIECES = range(200, 4, -1)
"""The lengths at which a part of a secret is looked for."""
_STARS = HIDDEN.encode()
_BETWEEN_CUTS = re.compile(rb"\.\.\.((?:(?!\.\.\.).){5,200}+)(?=\.\.\.)")
# Programs act on these, so a password that happens to be "triton" or "failed" must not change them.
# Nor may a commit change because some CACHE_KEY holds it: history would merge all such commits.
_IDENTIFIERS = {
    "commit",
    "device",
    "devices",
    "digest",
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
        # As pytest shortens a long value, it leaves the two ends. Its summary may then cut the second.
        data = self._pieces(data, b"...")
        return _BETWEEN_CUTS.sub(self._unless_public, data) if self else data

    def undecided(self, data: bytes) -> int:
        """How many of the last bytes may be a secret whose rest has not been written yet."""
        start = len(data)
        for form in self._forms:
            index = data.find(form[0], max(0, len(data) - len(form) + 1), start)
            while index >= 0 and not form.startswith(data[index:]):
                index = data.find(form[0], index + 1, start)
            if index >= 0:
                start = index
        return len(data) - start

    def file(self, content: bytes) -> bytes:
        """The size stays, so that offsets in a binary file still hold."""
        for form in self._forms:
            content = content.replace(form, b"*" * len(form))
        return content

    def result(self, value: T) -> T:
        """A copy of an event or an error, with all its text masked."""
        return cast(T, self._walk(value)) if self else value

    def _unless_public(self, piece: re.Match[bytes]) -> bytes:
        return b"..." + _STARS if any(piece[1] in form for form in self._forms) else piece[0]

    def _pieces(self, data: bytes, cut: bytes) -> bytes:
        """Masks a secret's start where `cut` follows it, and its end where that comes before."""
        for form in self._forms if cut in data else ():
            if form[: PIECES[-1]] in data or form[-PIECES[-1] :] in data:
                for size in (size for size in PIECES if size < len(form)):
                    data = data.replace(form[:size] + cut, _STARS + cut).replace(
                        cut + form[-size:], cut + _STARS
                    )
        return data

    def _text(self, text: str) -> str:
        masked = self.output(data := text.encode(errors="surrogatepass"))
        if (
            len(text) >= LONG_TEXT
        ):  # Workers cut a long message, or a paragraph of one, wherever the limit falls.
            masked = self._pieces(b"\n\n" + masked + b"\n\n", b"\n\n")[2:-2]
        return text if masked == data else masked.decode(errors="replace")

    def _walk(self, value: Any) -> Any:
        if type(value) is str:
            return self._text(value)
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
    """As it is, and as a URL, Python, JSON, XML and a Basic header write it. A key's lines too."""
    texts = {
        secret,
        unquote(secret),
        *(line.strip() for line in secret.splitlines() if len(line) >= MIN_LINE),
    }
    texts |= {escaped[1:-1] for text in texts for escaped in (repr(text), json.dumps(text))}
    in_xml = {html.escape(text, quote=False) for text in texts}
    texts |= in_xml | {text.replace('"', "&quot;") for text in in_xml}
    forms = {text.encode(errors="surrogateescape") for text in texts}
    plain = unquote(secret).encode(errors="surrogateescape")
    in_urls = (quote(plain), quote(plain, safe=""), quote_plus(plain))
    return forms | {*map(str.encode, in_urls), base64.b64encode(plain)}
