"""Reads `--cases FILE`: JSON, JSON Lines, or CSV as a spreadsheet saves it."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.errors import Refused
from kernelyard.schema import MAX_CASES, MAX_VALUE_LENGTH, Case, Value
from kernelyard.suites.json_values import json_values
from kernelyard.suites.selection import BAD_CASE
from kernelyard.suites.values import guess

MAX_BYTES = 4 << 20
MAX_TITLE_ROWS = 20
_NAME = re.compile(r"[^\W\d][\w .-]*")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+)")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,](\d{3})")

Record = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


@dataclass
class CaseFile:
    path: Path
    cases: list[Case] = field(default_factory=list)
    _places: list[str] = field(default_factory=list)
    _columns: list[str] = field(default_factory=list)

    def add(self, place: str, case: object) -> None:
        if len(self.cases) == MAX_CASES:
            raise Refused(f"{self.path} is over the limit of {MAX_CASES} cases")
        if not isinstance(case, dict):
            raise Refused(f'{self.where(place)}: a case is an object, such as {{"m": 16}}, not {case!r:.60}')
        for name, value in case.items():
            if not isinstance(value, Value | None) or (isinstance(value, float) and not math.isfinite(value)):
                problem = f"{value!r:.60} is not a number, a string or a boolean"
                raise Refused(f"{self.where(place, name)}: {problem}")
            if len(str(value)) > MAX_VALUE_LENGTH:
                raise Refused(f"{self.where(place, name)}: over the limit of {MAX_VALUE_LENGTH} characters")
        self.cases.append({name: value for name, value in case.items() if value is not None})
        self._places.append(place)

    def where(self, place: str, name: str | None = None) -> str:
        if name in self._columns:
            return f"{self.path}, {place}, column {self._columns.index(name) + 1} ({name})"
        return f"{self.path}, {place}"

    def located(self, message: str) -> str:
        """Only the suite can judge a value, and its message knows the case by number alone."""

        def place(found: re.Match[str]) -> str:
            return f"{self.where(self._places[int(found['number']) - 1], found['name'])}: "

        return BAD_CASE.sub(place, message, count=1)


def read_cases(path: Path) -> CaseFile:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise Refused(f"{path} is over the limit of {MAX_BYTES >> 20} MiB, for {MAX_CASES} cases")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise Refused(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused(f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"') from None
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("[", "{"))
    found = (_from_json if is_json else _from_csv)(path, text)
    if not found.cases:
        raise Refused(f"{path} has no cases")
    return found


def _from_json(path: Path, text: str) -> CaseFile:
    found = CaseFile(path)
    for line, value in json_values(path, text):
        if isinstance(value, dict) and isinstance(value.get("cases"), list):  # As in a request.
            value = value["cases"]
        for case in value if isinstance(value, list) else ():
            found.add(f"case {len(found.cases) + 1}", case)
        if not isinstance(value, list):
            found.add(f"line {line}", value)
    return found


def _from_csv(path: Path, text: str) -> CaseFile:
    separator = max(",;\t|", key=lambda each: len(_header(_records(path, text, each, strict=False))[1]))
    header_line, names = _header(_records(path, text, separator, strict=True))
    if not names:
        raise Refused(f"{path} needs a first row that names its columns, such as m,n,k")
    found = CaseFile(path, _columns=names)
    for column, name in enumerate(names):
        if name and name in names[:column]:
            raise Refused(f"{path}, line {header_line}, column {column + 1}: two columns are named {name}")
    for line, cells in _records(path, text, separator, strict=True):
        if line <= header_line or cells == names:
            continue
        if cells[0].lower() in ("total", "totals", "grand total"):
            raise Refused(f"{path}, line {line}: a row of totals is not a case; delete it")
        case: Case = {}
        for column, cell in enumerate(cells):
            name = names[column] if column < len(names) else ""
            if cell and not name:
                raise Refused(f"{path}, line {line}, column {column + 1}: {cell!r:.60} is under no name")
            if cell:
                case[name] = _cell(cell, separator, found.where(f"line {line}", name))
        found.add(f"line {line}", case)
    return found


def _records(path: Path, text: str, separator: str, strict: bool) -> Iterator[Record]:
    """Without empty rows, comments, and the empty cells that end a row."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith(("# ", "```")):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise Refused(f"{path}, line {line}: check its quotes ({error})") from None


def _header(records: Iterator[Record]) -> Record:
    """The first row of several names, or else of one. What stands above it is a title."""
    single: Record = (0, [])
    oddly_named: Record = (0, [])  # As with `Notes (x)`, which the suite will then refuse by its column.
    for line, cells in itertools.islice(records, MAX_TITLE_ROWS):
        names = list(filter(None, cells))
        if all(map(_NAME.fullmatch, names)):
            if len(names) > 1:
                return line, cells
            single = single if single[1] and " " not in single[1][-1] else (line, cells)
        elif isinstance(guess(names[0]), int | float):  # The cases have begun.
            break
        elif len(names) > 1 and not oddly_named[1] and all(isinstance(guess(name), str) for name in names):
            oddly_named = line, cells
    return single if single[1] else oddly_named


def _cell(text: str, separator: str, where: str) -> Value:
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise Refused(f"{where}: {text} is a spreadsheet's error, not a value")
    # Where the comma is the decimal sign, 4.096 may be 4096. The suite's type settles all but 32.000.
    if separator != "," and (grouped := _GROUPED.fullmatch(text)):
        if grouped[1] == "000":
            whole = text[:-4]
            raise Refused(f"{where}: {text} could be {whole} or {whole}000; write it as one of those")
        return text
    return guess(text)
