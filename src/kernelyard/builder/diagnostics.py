"""Picks the cause of a failed build out of its output."""

import re

# Colours and cursor movements, and the links that GCC puts around a warning's option. Ninja removes
# the first byte of a link, and leaves the rest.
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\(B|\x1b?\]8;;[^\x07\x1b\n]*(\x07|\x1b\\)")
_ERROR = r"(fatal |catastrophic |internal compiler )?error( #[\w-]+)?"
# From the most telling to the least, since make, ninja, CMake and pip add errors of their own, before or
# after the compiler's. No quote may come first: that would be a line of the source, or a command.
_CAUSES = (
    rf"""^[^"]*?(:\d+|\(\d+\)): {_ERROR}:"""
    r"|^(nvcc|ptxas|nvlink|fatbinary|cicc)\b[^:]*\b(error|fatal) *:"
    rf"""|^(?!collect2|ninja|pip)[^\s"]+: {_ERROR}:(?! linker command failed| ld returned)"""
    r"""|^[^"]*(undefined reference to|multiple definition of|cannot find -l|\bld: (cannot|unrecognized) )"""
    r"|\bld: .*recompile with -f",
    r"^CMake Error",
    r"^ninja: (error|fatal):|: (command )?not found$|\*\*\* (No rule|No targets|.*Stop\.$)"
    r"|^g?make\S*: \S+: No such file",
    r"^[\w.]*(Error|Exception)(: |$)",
    r"^(error|ERROR|fatal)(\[\w+\])?: (?!subprocess-exited|Ignored the following)",
    r"(?i)\b(error|fatal)\s*:",
)
_LOCATED = re.compile(r"(:\d+|\(\d+\)): (fatal )?(error|warning)")
_REQUIRED_FROM = re.compile(r"(.+?:\d+)(:\d+)?: +required from here")
_CLANG_NOTE = re.compile(r"(.+?:\d+):\d+: note: in instantiation of")
_NVCC_NOTE = re.compile(r"instantiation of .* at line (\d+) of (.+)")
_UNPARSED = re.compile(r"(Syntax|Indentation|Tab)Error: ")
_FRAME = re.compile(r'File "(.+)", line (\d+)$')


def plain(output: str) -> str:
    return _TERMINAL_CODES.sub("", output)


def first_error(output: str) -> str:
    """The compiler's first error, else that of what ran it, else the last line. It is one plain line."""
    lines = [line.strip() for line in plain(output).strip().splitlines()]
    for cause in map(re.compile, _CAUSES):
        for index, line in enumerate(lines):
            if not cause.search(line):
                continue
            if line.startswith("CMake Error") and line.endswith(":"):
                return " ".join([line, *_paragraph(lines[index + 1 :])])
            if _UNPARSED.match(line) and (frames := list(filter(None, map(_FRAME.match, lines[:index])))):
                return f"{frames[-1][1]}:{frames[-1][2]}: {line}"
            origin = _instantiated_at(lines[:index], lines[index + 1 :])
            return f"{line} (instantiated at {origin})" if origin else line
    return lines[-1] if lines else ""


def _paragraph(lines: list[str]) -> list[str]:
    """With the next one too, if it ends in a colon."""
    taken: list[str] = []
    for line in lines:
        if line:
            taken.append(line)
        elif not (taken and taken[-1].endswith(":")):
            break
    return taken


def _instantiated_at(before: list[str], after: list[str]) -> str | None:
    """An error in a library's template is caused by the user's line that asked for it."""
    if before and (required := _REQUIRED_FROM.match(before[-1])):
        return required[1]
    origin = None
    for line in after:  # The notes go outwards.
        if _LOCATED.search(line):
            break
        if note := _CLANG_NOTE.match(line):
            origin = note[1]
        elif note := _NVCC_NOTE.search(line):
            origin = f"{note[2]}:{note[1]}"
    return origin
