"""Follows docs/tutorial.md as a reader would. To see all that each step prints, run pytest with `-s`."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.serving import Server
from tests.test_docs import assert_shows

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
BLOCK = re.compile(r"(?:`([\w./]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SERVICE = "http://127.0.0.1:8000"


@dataclass
class Step:
    command: str
    shown: str
    printed: str
    status: int


class Reader:
    """Has one shell, whose directory and variables last from step to step, and one service."""

    def __init__(self, home, stack):
        self.home, self.stack = home, stack
        self.url = None
        self.env = os.environ | {
            "PWD": str(home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "KERNELYARD_STATE_DIR": str(home / "service/state"),
            "GIT_CONFIG_GLOBAL": str(home / "gitconfig"),
        }
        (home / "gitconfig").write_text("[user]\nname = Test\nemail = t@example.com\n")

    def save(self, name, text):
        path = Path(self.env["PWD"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def enter(self, command, shown):
        if command.startswith("kernelyard serve"):  # On a free port.
            self.url = self.stack.enter_context(Server(self.home / "service")).url
            return Step(command, "", "", 0)
        variables = self.home / "variables"
        script = f"trap 'env -0 > {variables}' EXIT\n{command.replace(SERVICE, self.url or '')}"
        options = {"cwd": self.env["PWD"], "env": self.env, "text": True}
        done = subprocess.run(
            ["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        )
        self.env = dict(entry.split("=", 1) for entry in variables.read_text().split("\0") if entry)
        print(f"$ {command}\n{done.stdout}", end="")
        return Step(command, shown, done.stdout, done.returncode)


def follow(home, *, gpu):
    steps = []
    with ExitStack() as stack:
        reader = Reader(home, stack)
        for name, language, text in BLOCK.findall(PAGE.read_text()):
            if language in ("python", "yaml"):
                reader.save(name, text)
            for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
                command, _, shown = entry.partition("\n")
                if gpu:
                    steps.append(reader.enter(command.replace(" --env TRITON_INTERPRET=1", ""), shown))
                elif "# Needs a GPU" not in command:
                    steps.append(reader.enter(command, shown))
    return steps


@pytest.mark.slow
def test_without_a_gpu_each_step_prints_what_the_page_shows(tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "")
    steps = follow(tmp_path, gpu=False)
    for step in steps:
        assert step.status == ("FAILED" in step.shown), step
        assert_shows(step.printed, step.shown)
    assert any(step.status for step in steps)


@pytest.mark.gpu
@pytest.mark.slow
def test_on_a_gpu_the_gate_fails_the_slow_commit_and_names_its_cause(tmp_path):
    steps = follow(tmp_path, gpu=True)
    gates = [step for step in steps if re.match(r"kernelyard bench .*--baseline", step.command)]
    for step in steps:
        assert step.status == (step in gates or "FAILED" in step.shown), step
    assert gates
    for gate in gates:
        assert_shows(gate.printed, "slower than the baseline\n...\nWhat changed\n...\nblocks of 32 threads")
