"""Finds the kernels that a preprocessed source defines. Their types are left to the compiler."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

_TOKEN = re.compile(
    r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\])*"|\d[\w.']*|'(?:\\.|[^'\\])*'|\w+|::|\S""", re.DOTALL
)
_LINE_MARKER = re.compile(r'#(?:line)? \d+ "(.*)"(.*)')
_RUNTIME_HEADER = re.compile(r'^# \d+ "(.*/)crt/host_config\.h"', re.MULTILINE)
_DEPTH = {"(": 1, "<": 1, "[": 1, ")": -1, ">": -1, "]": -1}


@dataclass(frozen=True)
class Declaration:
    name: str
    """With its namespaces."""
    parameters: tuple[str, ...]
    is_template: bool


def find_kernels(preprocessed: str, files: Collection[Path] | None = None) -> list[Declaration]:
    """The `__global__` functions that the code defines, anywhere or in these files."""
    code = preprocessed if files is None else "\n".join(_lines_of(preprocessed, files))
    kernels = []
    scopes: list[str] = []
    statement: list[str] = []
    for match in _TOKEN.finditer(code):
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


def own_code(preprocessed: str) -> str:
    """Without the system's headers, and the toolkit's, which nvcc does not mark as the system's."""
    runtime = _RUNTIME_HEADER.search(preprocessed)
    lines = []
    is_own = [True]  # For each open file. A marker's first flag is 1 on entering one, and 2 on returning.
    for line in preprocessed.splitlines():
        if marker := _LINE_MARKER.match(line):
            flags = marker[2].split()
            if "1" in flags:
                is_own.append("3" not in flags and not (runtime and marker[1].startswith(runtime[1])))
            elif "2" in flags and len(is_own) > 1:
                is_own.pop()
        elif is_own[-1] and not line.lstrip().startswith("#"):
            lines.append(line)
    return "\n".join(lines)


def _lines_of(preprocessed: str, files: Collection[Path]) -> Iterator[str]:
    names = {file.name for file in files}
    wanted = False
    for line in preprocessed.splitlines():
        if marker := _LINE_MARKER.match(line):
            # Compilers write bytes beyond ASCII as octal escapes.
            path = Path(
                marker[1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
            )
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
