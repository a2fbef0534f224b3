"""Finds the kernels that a preprocessed source defines. Their types are left to the compiler."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(
    r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\])*"|\d[\w.']*|'(?:\\.|[^'\\])*'|\w+|::|\S""", re.DOTALL
)
_LINE_MARKER = re.compile(r'#(?:line)? \d+ "(.*)"')
_DEPTH = {"(": 1, "<": 1, "[": 1, ")": -1, ">": -1, "]": -1}


@dataclass(frozen=True)
class Declaration:
    name: str
    """With its namespaces."""
    parameters: tuple[str, ...]
    is_template: bool


def find_kernels(preprocessed: str, files: Collection[Path]) -> list[Declaration]:
    """The `__global__` functions that are defined in these files."""
    kernels = []
    scopes: list[str] = []
    statement: list[str] = []
    for match in _TOKEN.finditer("\n".join(_lines_of(preprocessed, files))):
        token = match[0]
        if token == "{":
            words, attributes = _without_attributes(statement)
            if "global" in attributes:
                kernels.append(_declaration(words, scopes))
            scopes.append("".join(words[words.index("namespace") + 1 :]) if "namespace" in words else "")
        elif token == "}":
            del scopes[-1:]
        if token in ("{", "}", ";"):
            statement = []
        else:
            statement.append(token)
    return kernels


def _lines_of(preprocessed: str, files: Collection[Path]) -> Iterator[str]:
    names = {file.name for file in files}
    wanted = False
    for line in preprocessed.splitlines():
        if marker := _LINE_MARKER.match(line):
            # Compilers write bytes beyond ASCII as octal escapes.
            unescaped = marker[1].encode().decode("unicode_escape").encode("latin-1")
            path = Path(unescaped.decode(errors="replace"))
            wanted = path.name in names and path.resolve() in files
        elif wanted and not line.lstrip().startswith("#"):
            yield line


def _without_attributes(statement: list[str]) -> tuple[list[str], list[str]]:
    """The words outside `__attribute__((...))`, and those inside."""
    words: list[str] = []
    attributes: list[str] = []
    tokens = iter(statement)
    for token in tokens:
        if token != "__attribute__":
            words.append(token)
            continue
        depth = 0
        for inner in tokens:
            attributes.append(inner)
            depth += (inner == "(") - (inner == ")")
            if depth == 0:
                break
    return words, attributes


def _declaration(words: list[str], scopes: list[str]) -> Declaration:
    start, depth = len(words), 0
    while start and (depth or words[start:][:1] != ["("]):  # Back to the start of the parameters.
        start -= 1
        depth += (words[start] == ")") - (words[start] == "(")
    name = re.findall(r"(?:\w+ :: )*\w+(?= <|$)", " ".join(words[:start]))[-1].replace(" ", "")

    parameters = [""]
    in_default = False
    for word in words[start + 1 : -1]:
        depth += _DEPTH.get(word, 0)
        if depth == 0 and word == ",":
            parameters.append("")
            in_default = False
        in_default |= word == "="
        if depth == 0 and word.isidentifier() and not in_default:
            parameters[-1] = word
    return Declaration("::".join([*filter(None, scopes), name]), tuple(parameters), "template" in words)
