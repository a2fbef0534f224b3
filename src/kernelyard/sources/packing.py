"""Packs a directory for upload: the files that git sees in it, now or at a ref."""

import gzip
import hashlib
import io
import os
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelyard.errors import Refused
from kernelyard.sources.archive import MAX_UPLOAD_BYTES, upload_path
from kernelyard.sources.git import MODIFIED_MARK, GitFailed, git, stub_repository
from kernelyard.sources.layout import Layout

Files = dict[str, Path]
"""Where each file's content is, by its name in the archive."""

_HINT = "list what the job does not need in .gitignore"


def pack(directory: Path, out_dir: Path, ref: str | None = None, collect: Iterable[str] = ()) -> str:
    """Writes a tar.gz at `upload_path(out_dir, id)` and returns the id. The same files give the same id.

    The folders that `collect` patterns name go too, since a script may count on one that git leaves out.
    """
    directory = directory.expanduser().resolve()
    if not directory.is_dir():
        raise Refused(f"the source {directory} is not a directory")
    try:
        with TemporaryDirectory() as scratch:
            files, repository = _select(directory, ref, Path(scratch))
            if not files:
                raise Refused(f"{directory} has no files{f' at {ref}' if ref else ' that git would pack'}")
            _check(files)
            folders = _folders_named(directory, collect) if ref is None else []
            return _store(files, folders, repository, out_dir)
    except OSError as error:
        raise Refused(f"could not pack {directory}: {error}") from error


def _select(directory: Path, ref: str | None, scratch: Path) -> tuple[Files, dict[str, str]]:
    """The files, and the text of those under .git that say where they come from."""
    in_repository = _in_repository(directory)
    if ref is not None:
        if not in_repository:
            raise Refused(f"{ref!r} is not a directory, and {directory} is not in a git repository")
        commit = _find_commit(directory, ref.strip())
        return _committed_files(directory, commit, scratch), stub_repository(commit)
    if in_repository and (files := _working_files(directory)):
        return files, _working_repository(directory)
    # Outside a repository, or in a directory that one ignores, an empty repository reads .gitignore for us.
    git(scratch, "init", "--quiet", "--bare", "--template=")
    return _working_files(directory, f"--git-dir={scratch}", "--work-tree=."), {}


def _folders_named(directory: Path, patterns: Iterable[str]) -> list[str]:
    paths = {path for pattern in patterns for path in (directory / pattern, *(directory / pattern).parents)}
    # `Path.is_dir` raises for a name that is too long.
    inside = [path for path in paths if directory in path.parents and os.path.isdir(path)]  # noqa: PTH112
    return sorted(path.relative_to(directory).as_posix() for path in inside if path.resolve() == path)


def _in_repository(directory: Path) -> bool:
    try:
        return git(directory, "rev-parse", "--is-inside-work-tree").strip() == "true"
    except GitFailed as error:
        if "not a git repository" not in str(error):
            raise
        return False


def _working_repository(directory: Path) -> dict[str, str]:
    if not (commit := _resolve(directory, "HEAD")):
        return {}
    options = ["--porcelain", "--untracked-files=normal", "--ignore-submodules=none"]
    changes = git(directory, "--no-optional-locks", "status", *options, "--", ".")
    return stub_repository(commit) | ({MODIFIED_MARK: ""} if changes else {})


def _working_files(directory: Path, *options: str) -> Files:
    files = {}
    listing = git(directory, *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listing.split("\0")[:-1]:
        path = directory / name
        if path.is_symlink() or path.is_file():
            files[name] = path
        elif (path / ".git").exists():
            files |= _under(name, _working_files(path))
    return files


def _committed_files(directory: Path, commit: str, scratch: Path) -> Files:
    """Checks out through a private index: `git archive` would drop submodules and export-ignored files."""
    scratch.mkdir(exist_ok=True)
    index = {"GIT_INDEX_FILE": str(scratch / "index")}
    git(directory, "read-tree", "--no-recurse-submodules", commit, env=index)
    git(directory, "checkout-index", "--all", f"--prefix={scratch.as_posix()}/tree/", env=index)
    tree = scratch / "tree" / git(directory, "rev-parse", "--show-prefix").rstrip("\n")
    files = {}
    for number, entry in enumerate(git(directory, "ls-tree", "-r", "-z", commit).split("\0")[:-1]):
        about, name = entry.split("\t", 1)
        _, kind, object_id = about.split()
        if kind == "blob":
            files[name] = tree / name
        elif (directory / name / ".git").exists():
            pinned = _find_commit(directory / name, object_id)
            files |= _under(name, _committed_files(directory / name, pinned, scratch / str(number)))
    return files


def _under(parent: str, files: Files) -> Files:
    return {f"{parent.rstrip('/')}/{name}": path for name, path in files.items()}


def _resolve(directory: Path, revision: str) -> str | None:
    with suppress(GitFailed):
        return git(directory, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}").strip()
    return None


def _find_commit(directory: Path, ref: str) -> str:
    if not ref or ref.startswith(("-", "+")) or ":" in ref:
        raise Refused(f"the ref {ref!r} is not the name of a branch, tag or commit")
    if commit := _resolve(directory, ref) or _resolve(directory, f"origin/{ref}"):
        return commit
    # A CI checkout has one branch and often one commit. A full clone must not be made shallow.
    shallow = git(directory, "rev-parse", "--is-shallow-repository").strip() == "true"
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", *(["--depth=1"] if shallow else [])]
    try:
        git(directory, "fetch", *options, "--", "origin", ref.removeprefix("origin/"))
        return git(directory, "rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()
    except GitFailed as error:
        raise Refused(
            f"{ref!r} is not in {directory}, and fetching it from origin failed: {error}"
        ) from error


def _check(files: Files) -> None:
    layout = Layout()
    try:
        for name, path in files.items():
            if path.is_symlink():
                layout.add_link(name, path.readlink().as_posix())
            else:
                layout.add_file(name, path.stat().st_size)
        layout.check_links()
    except Refused as error:
        raise Refused(f"{error}; {_HINT}") from error


def _store(files: Files, folders: list[str], repository: dict[str, str], out_dir: Path) -> str:
    out_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out_dir) as staging:
        staged = Path(staging, "source")
        with (
            staged.open("wb") as raw,
            gzip.GzipFile("", "wb", compresslevel=6, fileobj=raw, mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            for name, text in repository.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
            for name in folders:
                member = tarfile.TarInfo(name)
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)
            for name, path in sorted(files.items()):
                _add(archive, name, path)
                if raw.tell() > MAX_UPLOAD_BYTES:
                    limit = f"{MAX_UPLOAD_BYTES >> 20} MiB"
                    raise Refused(f"at {name!r}, the packed source passes the limit of {limit}; {_HINT}")
        with staged.open("rb") as packed:
            id = hashlib.file_digest(packed, "sha256").hexdigest()
        staged.replace(upload_path(out_dir, id))
    return id


def _add(archive: tarfile.TarFile, name: str, path: Path) -> None:
    member = tarfile.TarInfo(name)  # With no owner and no time, which would change the id.
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, path.readlink().as_posix()
        archive.addfile(member)
        return
    with path.open("rb") as content:
        status = os.fstat(content.fileno())
        member.size, member.mode = status.st_size, 0o755 if status.st_mode & 0o100 else 0o644
        archive.addfile(member, content)
