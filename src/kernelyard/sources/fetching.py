"""Lays a source's tree in a job's directory."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kernelyard.errors import JobStopped, Refused
from kernelyard.schema import ErrorKind, Source
from kernelyard.settings import Settings
from kernelyard.sources.archive import unpack, upload_path
from kernelyard.sources.checks import check_source
from kernelyard.sources.credentials import without_credentials
from kernelyard.sources.git import MODIFIED_MARK, GitFailed, git, is_commit, stub_repository
from kernelyard.sources.layout import Layout

_CREDENTIAL_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$SOURCE_USER" "$SOURCE_PASSWORD"; }; f'


@dataclass(frozen=True)
class Fetched:
    digest: str
    """Of the paths, contents, links and execute bits, whichever form brought them."""
    commit: str | None
    modified: bool
    """Whether the files differ from the commit's."""


def fetch(
    source: Source,
    dest: Path,
    *,
    uploads: Path,
    settings: Settings,
    log: Path,
    checkpoint: Callable[[], None],
) -> Fetched:
    """Lays the tree at `dest`. `checkpoint` is called often, and stops the work by raising."""
    try:
        check_source(source, settings)  # This node may allow less than the service that took the job.
        dest.mkdir(parents=True, exist_ok=True)
        if source.git is not None:
            _clone(source.git.strip(), (source.ref or "HEAD").strip(), dest, settings, log, checkpoint)
        elif source.upload is not None:
            _unpack(upload_path(uploads, source.upload), dest)
        else:
            _write(source.files or {}, dest)
        return Fetched(_digest(dest, checkpoint), _commit(dest), (dest / MODIFIED_MARK).exists())
    except Refused as error:
        raise JobStopped(ErrorKind.SOURCE, str(error)) from error


def _write(files: dict[str, str], dest: Path) -> None:
    for name, text in files.items():
        (dest / name).parent.mkdir(parents=True, exist_ok=True)
        (dest / name).write_bytes(text.encode(errors="replace"))


def _unpack(archive: Path, dest: Path) -> None:
    if not archive.exists():
        raise Refused(f"the upload {archive.name} is not on this node; send it again")
    comment = unpack(archive, dest)
    if comment and is_commit(comment) and not os.path.lexists(dest / ".git"):
        _write(stub_repository(comment), dest)


def _clone(
    url: str, ref: str, dest: Path, settings: Settings, log: Path, checkpoint: Callable[[], None]
) -> None:
    public_url, parts = without_credentials(url), urlsplit(url)
    env = {"GIT_ALLOW_PROTOCOL": ":".join(settings.git_schemes)}  # It binds submodules and redirects too.
    options = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.autocrlf=false"]
    if public_url != url:
        # Only this host is given the credentials, and the node's own helpers get no chance to store them.
        host = f"{parts.scheme}://{urlsplit(public_url).netloc}"
        options += ["-c", "credential.helper=", "-c", f"credential.{host}.helper={_CREDENTIAL_HELPER}"]
        env["SOURCE_USER"] = unquote(parts.username or "")
        env["SOURCE_PASSWORD"] = unquote(parts.password or "")

    def run(*args: str) -> None:
        git(dest, *options, *args, env=env, checkpoint=checkpoint)

    with log.open("a", encoding="utf-8") as file:
        print(f"Fetching {ref} from {public_url}", file=file)
    try:
        run("init", "--quiet", "--template=")
        run("remote", "add", "--", "origin", public_url)
        try:
            run("fetch", "--quiet", "--depth=1", "--", "origin", ref)
            revision = "FETCH_HEAD"
        except GitFailed:
            if not re.fullmatch(r"[0-9a-f]{4,40}", ref):
                raise
            run("fetch", "--quiet", "--tags", "origin")  # A server cannot look up a shortened commit.
            revision = f"{ref}^{{commit}}"
        run("switch", "--quiet", "--detach", revision)
        if (dest / ".gitmodules").exists():
            run("submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")
    except GitFailed as error:
        raise Refused(f"could not fetch {ref} from {public_url}: {error}") from error


def _files(directory: Path) -> Iterator[Path]:
    for parent, directories, files in os.walk(directory):
        directories[:] = [name for name in directories if name != ".git"]
        links = [name for name in directories if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in files + links if name != ".git")


def _digest(tree: Path, checkpoint: Callable[[], None]) -> str:
    """Also holds the tree to the rules, which is a clone's first check."""
    layout, digest = Layout(), hashlib.sha256()
    for name, path in sorted((path.relative_to(tree).as_posix(), path) for path in _files(tree)):
        checkpoint()
        if path.is_symlink():
            layout.add_link(name, target := path.readlink().as_posix())
            content = f"link {target}"
        else:
            status = path.stat()
            layout.add_file(name, status.st_size)
            with path.open("rb") as file:
                content = f"{status.st_mode & 0o100} {hashlib.file_digest(file, 'sha256').hexdigest()}"
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    layout.check_links()
    return digest.hexdigest()


def _commit(tree: Path) -> str | None:
    """Read without git, which would obey an uploaded .git/config."""
    head = tree / ".git" / "HEAD"
    text = head.read_text(errors="replace").strip() if head.is_file() else ""
    return text if is_commit(text) else None
