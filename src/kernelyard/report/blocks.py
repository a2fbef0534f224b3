"""The parts of a report that people read. They hold raw text, which each format escapes in its own way."""

from dataclasses import dataclass, field
from typing import Literal

from kernelyard.schema import Case

Tone = Literal["good", "bad"]


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Alert:
    text: str


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: list[str]
    jobs: list[str] = field(default_factory=list)
    """On a page, each of these ids leads to its job wherever an item has it."""


@dataclass(frozen=True)
class Cell:
    text: str
    marks: str = ""
    """Set after the text, outside the column of digits."""
    strong: bool = False
    tone: Tone | None = None
    """On a page, its colour."""
    link: str | Case | None = None
    """On a page, it leads to the job with this id, or to this case's history."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[Cell]
    rows: list[list[Cell]]


Block = Heading | Paragraph | Alert | Verbatim | Bullets | Table
