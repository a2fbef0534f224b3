import hashlib
import os
import tarfile

import pytest

from kernelyard.errors import Refused
from kernelyard.sources import pack, upload_path
from tests.sources.trees import add_submodule, commit, git, read, write


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", {".gitignore": "*.o\n", "a.py": "old", "lib/b.py": "old"})
    return tmp_path / "repo"


@pytest.fixture
def packed(lay, uploads):
    return lambda directory, ref=None: read(lay(upload=pack(directory, uploads, ref))[0])


def test_folders_for_results_go_empty_and_only_if_they_exist_inside(repo, lay, uploads, tmp_path):
    write(repo, {"out/old.o": "ignored", "plots/deep/old.o": "ignored"})
    (repo / "link").symlink_to("out")
    patterns = ["out/*", "plots/deep", "missing/*", "link/*", "../repo/*", f"{tmp_path}/*", "x" * 300]
    tree = lay(upload=pack(repo, uploads, collect=patterns))[0]
    assert [list((tree / name).iterdir()) for name in ("out", "plots/deep")] == [[], []]
    assert (tree / "link").is_symlink() and not (tree / "missing").exists()


def test_the_working_tree_is_packed_as_git_sees_it(repo, packed):
    write(repo, {"lib/b.py": "edited", "new é.py": "new", "junk.o": "", "kept.o": "tracked"})
    git(repo, "add", "--force", "kept.o")
    (repo / "a.py").unlink()
    assert packed(repo) == {
        ".gitignore": "*.o\n",
        "lib/b.py": "edited",
        "new é.py": "new",
        "kept.o": "tracked",
    }


def test_a_subdirectory_obeys_the_ignore_file_above_it(repo, packed):
    write(repo, {"lib/b.py": "edited", "lib/junk.o": ""})
    assert packed(repo / "lib") == {"b.py": "edited"}
    assert packed(repo / "lib", "main") == {"b.py": "old"}


@pytest.mark.parametrize("place", ["plain", "repo/ignored.o"])
def test_ignore_files_count_where_no_repository_tracks(repo, tmp_path, packed, place):
    files = {".gitignore": "out/\r\n", "a.py": "", "out/b": ""}
    assert set(packed(write(tmp_path / place, files))) == {".gitignore", "a.py"}
    assert not (tmp_path / place / ".git").exists()


def test_the_tree_knows_its_commit_and_nothing_else_of_the_repository(repo, lay, uploads):
    git(repo, "remote", "add", "origin", "https://me:hunter2@example.invalid/a")
    id = pack(repo, uploads)
    dest, fetched = lay(upload=id)
    assert git(dest, "rev-parse", "HEAD") == fetched.commit == git(repo, "rev-parse", "HEAD")
    assert git(dest, "rev-parse", "--short=7", "HEAD") == fetched.commit[:7]
    with tarfile.open(upload_path(uploads, id)) as archive:
        assert [member.name for member in archive if member.name[:5] == ".git/" and member.size] == [
            ".git/HEAD"
        ]


@pytest.mark.parametrize(
    ("edits", "ref", "modified"),
    [
        ({}, None, False),
        ({"lib/junk.o": "", "a.py": "outside the source"}, None, False),
        ({"lib/b.py": "edited"}, None, True),
        ({"lib/new.py": ""}, None, True),
        ({"lib/b.py": "edited"}, "HEAD", False),
    ],
)
def test_files_that_are_not_the_commits_are_marked(repo, lay, uploads, edits, ref, modified):
    write(repo, edits)
    assert lay(upload=pack(repo / "lib", uploads, ref))[1].modified == modified


def test_the_id_is_the_archives_hash_and_ignores_times(repo, uploads):
    id = pack(repo, uploads)
    assert hashlib.sha256(upload_path(uploads, id).read_bytes()).hexdigest() == id
    os.utime(repo / "a.py", (1, 1))
    assert pack(repo, uploads) == pack(repo, uploads, "HEAD") == id
    assert list(uploads.iterdir()) == [upload_path(uploads, id)]


def test_the_digest_follows_content_alone(repo, lay, uploads):
    def digest(**source):
        return lay(**source or {"upload": pack(repo, uploads)})[1].digest

    first = digest()
    commit(repo, {})
    assert first == digest() == digest(files=read(repo)) == digest(git=str(repo))
    (repo / "a.py").chmod(0o755)
    second = digest()
    (repo / "a.py").rename(repo / "c.py")
    third = digest()
    write(repo, {"c.py": "new"})
    assert len({first, second, third, digest()}) == 4


def test_submodules_now_and_at_a_ref(repo, tmp_path, packed):
    commit(tmp_path / "headers", {"h.h": "old"})
    add_submodule(repo, tmp_path / "headers", "lib/headers")
    commit(repo / "lib/headers", {"h.h": "new"})
    assert packed(repo)["lib/headers/h.h"] == "new"
    assert packed(repo, "main")["lib/headers/h.h"] == packed(repo / "lib", "main")["headers/h.h"] == "old"


def test_a_ref_has_its_export_ignored_files_and_leaves_the_checkout_alone(repo, packed):
    commit(repo, {".gitattributes": "lib export-ignore\n"})
    git(write(repo, {"a.py": "staged"}), "add", "a.py")
    assert packed(repo, "main").items() >= {"a.py": "old", "lib/b.py": "old"}.items()
    assert git(repo, "status", "--porcelain") == "M  a.py"


@pytest.mark.parametrize("options", [[], ["--single-branch"], ["--depth=1"]])
def test_main_is_found_from_a_ci_checkout(repo, tmp_path, packed, options):
    base = commit(repo, {"a.py": "base"})
    git(repo, "switch", "--create", "feature")
    commit(repo, {"a.py": "feature"})
    git(tmp_path, "clone", *options, repo.as_uri(), "ci")
    for ref in (base, "main", "origin/main"):
        assert packed(tmp_path / "ci", ref)["a.py"] == "base"
    assert (tmp_path / "ci/.git/shallow").exists() == (options == ["--depth=1"])


def test_refusals_name_the_cause(repo, tmp_path, uploads):
    (repo / "python").symlink_to(tmp_path)
    plain = write(tmp_path / "plain", {"a": ""})
    for directory, ref, message in [
        (tmp_path / "absent", None, "not a directory"),
        (plain, "main", "not in a git repository"),
        (repo, "mian", "'mian' is not in"),
        (repo, "--all", "not the name"),
        (write(repo / "added", {"a": ""}), "main", "no files at main"),
        (repo, None, r"'python' leaves the source.*\.gitignore"),
    ]:
        with pytest.raises(Refused, match=message):
            pack(directory, uploads, ref)
    assert not any(uploads.iterdir())
