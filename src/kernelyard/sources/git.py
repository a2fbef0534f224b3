"""Runs git so that it never asks a question, and can be stopped."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from kernelyard.errors import Refused
from kernelyard.sources.credentials import without_credentials

# Git sets these for its hooks, and they would aim every command at the hook's repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")

MODIFIED_MARK = ".git/MODIFIED"
"""Present in an upload whose files are not those of its commit."""


class GitFailed(Refused):
    """The message is git's own, without credentials."""


def git(
    directory: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    checkpoint: Callable[[], None] = lambda: None,
) -> str:
    """Returns git's output. If `checkpoint` raises, git and its helpers are killed."""
    inherited = {name: value for name, value in os.environ.items() if name not in _INHERITED}
    try:
        process = subprocess.Popen(
            ["git", "-C", str(directory), *args],
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # With no terminal, ssh cannot prompt either.
        )
    except FileNotFoundError:
        raise Refused("git is needed to pack or fetch a source, and it is not on PATH") from None
    with process:
        try:
            while True:
                checkpoint()
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=0.1)
                    break
        except BaseException:
            if sys.platform == "win32":
                process.kill()
            else:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise GitFailed(without_credentials(errors.decode(errors="replace").strip()[-2000:]))
    return os.fsdecode(output)


def is_commit(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text))


def stub_repository(commit: str) -> dict[str, str]:
    """The least that lets `git rev-parse HEAD` answer: no history, remote or hook."""
    files = {".git/HEAD": f"{commit}\n", ".git/objects/.keep": "", ".git/refs/.keep": ""}
    if len(commit) == 64:
        files[".git/config"] = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
    return files
