"""Query parameters of the form NAME=VALUE, which may be repeated. Spaces around either part do not count."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field


def _has_equals(text: str) -> str:
    if "=" not in text:
        raise ValueError("it must be NAME=VALUE")
    return text


Pair = Annotated[str, AfterValidator(_has_equals)]
Pairs = Annotated[list[Pair], Field(max_length=32)]


def split(pairs: Iterable[str]) -> list[tuple[str, str]]:
    return stripped(pair.partition("=")[::2] for pair in pairs)


def stripped(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Without repeats."""
    return list(dict.fromkeys((name.strip(), value.strip()) for name, value in pairs))


def filled(texts: Iterable[str]) -> list[str]:
    """A form sends its empty fields too."""
    return [text for text in texts if text.strip()]
