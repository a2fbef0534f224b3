"""Runs what the docs show. A block that cannot run here, such as a server's start, has its flags checked."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from kernelyard.cli import app
from tests.jobs import run
from tests.serving import Server

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install, build, serve, or need a GPU. tests/packaging, containers and service run them.
NOT_RUN = re.compile(
    r"\b(make|pip|docker|sqlite3|compute-sanitizer|python -m pytest"
    r"|benchmarks[./]|git (archive|bisect)|kernelyard (serve|node|build|bench peak))\b"
)
# What differs from run to run, or with the machine and the compilers' versions.
FIGURE = re.compile(r"(?<![\w.])-?\d[\d,.]*(e-\d+)?|\w+(?= CPU \(cpu\))")
COMMIT_TO_MAIN = (
    "git init -qb main && git add . && git -c user.name=Test -c user.email=t@example.com commit -qm Start"
)


def blocks(language, pages=PAGES):
    fence = re.compile(rf"^( *)```{language}\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(match[2], id=f"{page.name}:{page.read_text()[: match.start()].count(chr(10)) + 1}")
        for page in pages
        for match in fence.finditer(page.read_text())
    ]


def assert_shows(printed, shown):
    """Whether a page shows this output, apart from figures and line breaks. A line of `...` is any text."""

    def outline(text):
        return " ".join(FIGURE.sub("N", text).split())

    parts = re.split(r"^\.\.\.$", shown, flags=re.MULTILINE)
    assert re.search(".*".join(re.escape(outline(part)) for part in parts), outline(printed)), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands_and_targets_exist(script):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"(?:^| )kernelyard ([a-z].*?)(?: +[#&>|].*)?$", script, re.MULTILINE):
        name, *words = shlex.split(line)
        command = commands[name]
        if words and hasattr(command, "commands"):  # Such as `token create`.
            command = command.commands[words[0]]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        ours = words[: words.index("--")] if "--" in words else words
        assert {word for word in ours if word.startswith("-")} <= flags, line
    for target in re.findall(r"^ *make ([\w-]+)", script, re.MULTILINE):
        assert subprocess.run(["make", "--dry-run", target], cwd=ROOT, capture_output=True).returncode == 0


@pytest.mark.parametrize("text", blocks("python", [ROOT / "docs/suites.md", ROOT / "docs/checks.md"]))
def test_suites_pass(node, text):
    assert run(node, source={"files": {"suite.py": text}})[0].state == "passed"


def kernelyard(command, folder):
    words = [sys.executable, "-m", *shlex.split(command)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def first_console(page):
    """Its command, and what the page shows of the output."""
    command, _, shown = blocks("console", [ROOT / page])[0].values[0].removeprefix("$ ").partition("\n")
    return command, shown


@pytest.mark.slow
def test_the_failure_for_another_gpu_is_real():
    command, shown = first_console("docs/compile-for.md")
    done = kernelyard(command, ROOT / "examples/matmul")
    assert done.returncode == 1
    assert_shows(done.stdout, shown)


@pytest.fixture
def spilling(tmp_path):
    """The example of docs/why.md after its edit, with the original on main."""
    project = shutil.copytree(ROOT / "examples/column_norm", tmp_path / "project")
    edit, _ = first_console("docs/why.md")
    subprocess.run(f"{COMMIT_TO_MAIN} && {edit}", shell=True, cwd=project, check=True)
    return project


@pytest.mark.slow
@pytest.mark.nvcc
def test_the_readmes_cause_is_real(spilling):
    [cause] = re.findall(r"spills .*?by registers", first_console("README.md")[1], re.DOTALL)
    done = kernelyard("kernelyard test suite.py --baseline main --compile-for sm_90", spilling)
    assert_shows(done.stdout, cause)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.nvidia
def test_the_readmes_failure_is_real(spilling):
    done = kernelyard(first_console("README.md")[0], spilling)
    assert done.returncode == 1
    assert_shows(done.stdout, "What changed\n...\nslower: spills")


@pytest.fixture(scope="module")
def readers_shell(tmp_path_factory):
    """Where a reader would be: in a repository with the docs' suite and a test, beside a service."""
    project = tmp_path_factory.mktemp("project")
    for directory in (project, project / "my-kernels"):
        directory.mkdir(exist_ok=True)
        (directory / "suite.py").write_text(blocks("python", [ROOT / "docs/suites.md"])[0].values[0])
    (project / "tests").mkdir()
    (project / "tests/test_it.py").write_text("def test_it():\n    assert 2 * 2 == 4\n")
    subprocess.run(COMMIT_TO_MAIN, shell=True, cwd=project, check=True)
    with Server(tmp_path_factory.mktemp("service")) as server:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = server.client_env | {"PATH": path, "KERNELYARD_STATE_DIR": str(server.state_dir)}
        yield server.url, {"cwd": project, "env": env, "capture_output": True, "text": True}


@pytest.mark.slow
@pytest.mark.parametrize("script", [block for block in blocks("sh") if not NOT_RUN.search(block.values[0])])
def test_shell_examples_succeed(readers_shell, script):
    url, options = readers_shell
    script = script.replace("http://127.0.0.1:8000", url)
    # This tests the commands, so no timing may decide it.
    script = script.replace("--baseline main", "--baseline main --max-slowdown 5")
    done = subprocess.run(["bash", "-euo", "pipefail", "-c", script], **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert '{"detail"' not in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("text", blocks("python", [ROOT / "docs/http-api.md"]))
def test_the_client_example_runs(readers_shell, text):
    assert subprocess.run([sys.executable, "-c", text], **readers_shell[1]).stdout.endswith("passed\n")


OPERANDS = """
import torch
a, weight = torch.randn(4, 256).bfloat16(), torch.randn(256).bfloat16()
scale, scales = torch.tensor([2.5]), torch.tensor([2.5, 5.0])
residual, buffer = torch.randn_like(a), torch.empty_like(a, dtype=torch.float8_e4m3fn)
values, rewards, dones, importance, advantages = torch.rand(5, 4, 8)
gamma, lam, rho_clip, c_clip = 0.99, 0.95, 1.0, 1.0
"""


@pytest.mark.parametrize(
    "text", [b for b in blocks("python", [ROOT / "docs/operators.md"]) if ".ops " in b.values[0]]
)
def test_operator_examples_run(text):
    names = {}
    exec(OPERANDS + text, names)
    assert any(callable(value) and value.__module__.startswith("kernelyard") for value in names.values())
