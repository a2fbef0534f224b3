"""From what people type to the parts of a request."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernelyard.errors import Refused
from kernelyard.report.wording import printable
from kernelyard.schema import SANITIZERS, Grid
from kernelyard.sources import pack
from kernelyard.sources.git import GitFailed, git
from kernelyard.suites.validation import SUFFIXES
from kernelyard.suites.values import guess

GIT_URL = re.compile(r"[A-Za-z][\w+.-]*://|[\w.-]+@[\w.-]+:")
# Only a leading zero gives it away: 16,384 is also two sizes.
THOUSANDS = re.compile(r"(?<![\w.])[1-9]\d{0,2}(,[1-9]\d\d)*(,0\d\d)+(?![\w.])")


def listed(entries: list[str] | None) -> list[str] | None:
    """`--impl a,b` is `--impl a --impl b`."""
    return entries and [word.strip() for entry in entries for word in entry.split(",") if word.strip()]


def sanitizers(entries: list[str] | None) -> list[str] | None:
    names = listed(entries and [entry.lower() for entry in entries])
    return names and [tool for name in names for tool in (SANITIZERS if name == "all" else [name])]


def pairs(flag: str, entries: Iterable[str] | None) -> list[tuple[str, str]]:
    """Splits repeated NAME=VALUE options."""
    split = [entry.partition("=") for entry in entries or ()]
    for name, equals, _ in split:
        if not (name.strip() and equals):
            raise Refused(f"{flag} takes NAME=VALUE, not {name + equals!r}")
    return [(name.strip(), value) for name, _, value in split]


def parse_params(entries: list[str] | None) -> Grid:
    grid: Grid = {}
    for name, values in pairs("-p", entries):
        if grouped := THOUSANDS.search(values):
            raise Refused(
                f"-p {name}={values}: commas separate values, so write {grouped[0].replace(',', '')} "
                f"for {grouped[0]}"
            )
        grid.setdefault(name, []).extend(map(guess, listed([values.strip().strip("[]")]) or ()))
    return grid


def locate_suite(suite: str | None, source: str | None) -> tuple[str | None, str | None]:
    """A suite's file as a path inside the source, and the source: by default, the working directory."""
    if not (suite and suite.endswith(SUFFIXES)) or (source and GIT_URL.match(source)):
        return suite, source
    root = Path(source or ".").expanduser().resolve()
    found = [path.resolve() for path in (root / suite, Path(suite).expanduser()) if path.is_file()]
    if found and found[0].is_relative_to(root):
        return found[0].relative_to(root).as_posix(), str(root)
    if found and not source:
        return found[0].name, str(found[0].parent)
    return suite, str(root)  # A build may yet make it, or another commit have it.


def source_form(
    source: str, ref: str | None, uploads: Path, collect: Iterable[str] = ()
) -> dict[str, str | None]:
    if GIT_URL.match(source):
        return {"git": source, "ref": ref}
    return {"upload": pack(Path(source), uploads, ref, collect)}


def baseline_form(baseline: str, source: str, uploads: Path) -> dict[str, str | None]:
    """A directory, a URL, or a ref of the source."""
    is_directory = Path(baseline).expanduser().is_dir()
    if is_directory and not GIT_URL.match(source) and _is_ref(Path(source), baseline):
        raise Refused(f"--baseline {baseline} is a directory and a ref: write ./{baseline} or {baseline}^0")
    if is_directory or GIT_URL.match(baseline):
        return source_form(baseline, None, uploads)
    return source_form(source, baseline, uploads)


def branch_label(source: str, ref: str | None) -> dict[str, str]:
    """The branch that a directory is packed from, by which a service keeps histories apart."""
    with suppress(Refused):
        options = ["--verify", "--quiet", "--symbolic-full-name", "--end-of-options"]
        name = git(Path(source).expanduser(), "rev-parse", *options, (ref or "HEAD").strip())
        if found := re.fullmatch(r"refs/(?:heads|remotes/origin)/(.+)\n", name):
            return {"branch": printable(found[1])}
    return {}


def _is_ref(directory: Path, name: str) -> bool:
    with suppress(GitFailed, Refused, OSError):
        return bool(git(directory, "show-ref", "--", name))
    return False
