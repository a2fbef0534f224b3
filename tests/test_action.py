"""Runs action.yml's own scripts, and the curl recipe in the docs, against the real service."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.fake_github import FakeGitHub
from tests.packaging.commands import copy_checkout
from tests.serving import Server, suite_request, until
from tests.sources.trees import commit, git

ROOT = Path(__file__).parents[1]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
INSTALL, GATE, PUBLISH = ACTION["runs"]["steps"]


def suite(code="pass", factor=2, sleep=0.002):
    text = suite_request(code, factor)["source"]["files"]["suite.py"]
    return {"suite.py": text.replace("    if not done:", f"    time.sleep({sleep})\n    if not done:")}


class Runner:
    """As much of GitHub's runner as a composite action uses, in a shallow checkout of a pull request."""

    def __init__(self, directory, server, change, /, meanwhile=None, **inputs):
        base = commit(directory / "origin", suite())
        git(directory / "origin", "switch", "--create", "feature")
        head = commit(directory / "origin", change)
        git(directory / "origin", "switch", "main")
        self.tip = commit(directory / "origin", meanwhile) if meanwhile else base
        git(directory / "origin", "switch", "--create", "merge")
        git(directory / "origin", "merge", "--no-ff", "--no-edit", "feature")
        git(directory, "clone", "--depth=1", (directory / "origin").as_uri(), "checkout")
        event = {"pull_request": {"number": 7, "base": {"sha": base}, "head": {"sha": head}}}
        (directory / "event.json").write_text(json.dumps(event))
        self.directory, self.base = directory, base
        self.github = {"EVENT_PATH": directory / "event.json", "REPOSITORY": "team/kernels", "RUN_ID": "100"}
        self.github |= {"SERVER_URL": "https://github.invalid", "REF_NAME": "7/merge"}
        defaults = {name: about.get("default") for name, about in ACTION["inputs"].items()}
        given = {"server": server.url, "token": server.token, "baseline": base, "suite": "suite.py"}
        given |= {"args": "--device cpu", "python": sys.executable} | inputs
        self.context = {f"inputs.{name}": value for name, value in (defaults | given).items()}

    def start(self, step):
        env = {name: self.context[value.strip("${ }")] for name, value in step["env"].items()}
        env |= {"RUNNER_TEMP": self.directory, "GITHUB_ACTION_PATH": self.directory / "action"}
        env |= {"GITHUB_OUTPUT": self.directory / "output", "GITHUB_STEP_SUMMARY": self.directory / "summary"}
        env |= {f"GITHUB_{name}": value for name, value in self.github.items()}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.Popen(command, cwd=self.directory / "checkout", env=inherited | env)

    def borrow_client(self):
        (self.directory / "kernelyard").symlink_to(sys.prefix)
        return self

    def gate(self):
        """The exit status, and the step summary."""
        status = self.start(GATE).wait()
        return status, self.publish((self.directory / "output").read_text().split("report=")[-1].strip())

    def publish(self, report):
        self.context["steps.gate.outputs.report"] = report
        assert self.start(PUBLISH).wait() == 0
        return (self.directory / "summary").read_text()


def workflow_commands(output):
    """Those that GitHub's runner would obey in one step's output."""
    obeyed, pause = [], None
    for line in output.splitlines():
        found = re.match(r"\s*::([\w-]+).*?::(.*)", line) or re.search(r"##\[([\w-]+).*?\](.*)", line)
        if found and pause:
            pause = None if found[1] == pause else pause
        elif found and found[1] == "stop-commands":
            pause = found[2]
        elif found and found[1] in ("error", "warning", "add-mask"):
            obeyed.append(line)
    return obeyed


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("service")) as server:
        yield server


def test_no_input_is_pasted_into_a_script():
    assert not [step["name"] for step in ACTION["runs"]["steps"] if "${{" in step["run"]]


@pytest.mark.slow
def test_the_client_alone_is_installed_and_passes_a_harmless_change(server, tmp_path):
    runner = Runner(tmp_path, server, {"README.md": "words"})
    copy_checkout(tmp_path / "action")
    assert runner.start(INSTALL).wait() == 0
    assert not list(tmp_path.glob("kernelyard/lib/*/site-packages/torch"))
    status, summary = runner.gate()
    assert (status, summary[:9]) == (0, "## PASSED")
    assert "Against the baseline" in summary


@pytest.mark.slow
def test_a_slower_commit_fails_with_its_regression_first(server, tmp_path):
    status, summary = Runner(tmp_path, server, suite(sleep=0.01)).borrow_client().gate()
    assert status == 1
    assert re.findall("^#+ (\\w+)", summary, re.MULTILINE)[:2] == ["FAILED", "Regressions"]


@pytest.mark.slow
def test_inputs_are_never_run_as_code(server, tmp_path):
    inputs = {"command": "test", "suite": "", "args": "--device cpu --label 'note=$(touch ran) *' --pytest ."}
    runner = Runner(tmp_path, server, {"test_a.py": "def test_a(): pass"}, **inputs)
    status, summary = runner.borrow_client().gate()
    assert (status, "1 passed" in summary) == (0, True)
    assert server.client.jobs(limit=1)[0].request.labels["note"] == "$(touch ran) *"
    assert not (tmp_path / "checkout/ran").exists()


@pytest.mark.slow
def test_cases_and_a_percentage_reach_the_job(server, tmp_path):
    inputs = {"cases": "my shapes.csv", "max-slowdown": "5%", "baseline": ""}
    assert Runner(tmp_path, server, {"my shapes.csv": "n\n8\n24\n"}, **inputs).borrow_client().gate()[0] == 0
    request = server.client.jobs(limit=1)[0].request
    assert (request.cases, request.max_slowdown) == ([{"n": 8}, {"n": 24}], 0.05)


@pytest.mark.slow
def test_a_command_returns_its_files_and_its_output_stays_text(server, tmp_path, capfd):
    args = "--device cpu --collect 'out/*' --output results -- sh bench.sh"
    script = {"bench.sh": "echo '::error::planted'; mkdir out; echo 42 > out/us.csv"}
    status, summary = (
        Runner(tmp_path, server, script, command="run", suite="", args=args).borrow_client().gate()
    )
    assert (status, summary.partition(" on ")[0]) == (0, "## PASSED: command")
    assert (tmp_path / "checkout/results/out/us.csv").read_text() == "42\n"
    printed = capfd.readouterr()
    [pause] = re.findall(
        r"^::stop-commands::(\w+)$(?=.*^::error::planted$)", printed.err, re.MULTILINE | re.DOTALL
    )
    assert printed.out.startswith(f"::{pause}::\n")


@pytest.mark.slow
def test_what_a_job_prints_before_it_crashes_stays_text(server, tmp_path, capfd):
    code = r"print('::error file=a::planted\n##[add-mask]planted', flush=True); import os; os._exit(9)"
    assert Runner(tmp_path, server, suite(code), baseline="").borrow_client().gate()[0] == 1
    printed = capfd.readouterr()
    assert "\n::error file=a::planted\n" in printed.err
    assert workflow_commands(printed.err) == workflow_commands(printed.out) == []


@pytest.mark.slow
def test_a_base_that_has_moved_on_is_not_the_pull_requests_fault(server, tmp_path):
    runner = Runner(tmp_path, server, {"README.md": "words"}, meanwhile=suite(sleep=0.01)).borrow_client()
    assert runner.gate()[0] == 0
    (job,) = server.client.jobs(limit=1)
    assert job.environment["baseline"]["commit"] == runner.tip != runner.base
    assert job.request.labels == {"branch": "pull/7"}


@pytest.mark.slow
def test_a_failed_gate_comments_and_a_later_run_updates_the_comment(server, tmp_path):
    inputs = {"comment": "true", "github-token": "workflow", "baseline": ""}
    runner = Runner(tmp_path, server, suite(factor=3), **inputs).borrow_client()
    with FakeGitHub() as github:
        runner.github["API_URL"] = github.url
        status, summary = runner.gate()
        (comment,) = github.comments
        assert status == 1 and summary.startswith("## FAILED") and summary in comment["body"]
        assert "https://github.invalid/team/kernels/actions/runs/100" in comment["body"]
        runner.github["RUN_ID"], runner.context["inputs.token"] = "101", "revoked"
        assert runner.gate()[0] != 0
        assert github.comments == [comment] and "No result" in comment["body"]


@pytest.mark.slow
def test_a_huge_report_is_posted_and_a_token_that_may_not_comment_is_a_warning(server, tmp_path, capfd):
    runner = Runner(tmp_path, server, {}, **{"comment": "True", "github-token": "read-only"}).borrow_client()
    (report := tmp_path / "report.pause").write_text("## FAILED\n\n" + "| 123 µs |\n" * 120_000)
    with FakeGitHub() as github:
        runner.github["API_URL"] = github.url
        assert 1 << 19 < len(runner.publish(report).encode()) <= 1 << 20
        (warning,) = workflow_commands(capfd.readouterr().err)
        assert warning.startswith("::warning::") and "pull-requests: write" in warning
        runner.context["inputs.github-token"] = "workflow"
        runner.publish(report)
        assert ["## FAILED" in comment["body"] for comment in github.comments] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"),
    [("server", ""), ("token", " "), ("command", "exec"), ("args", "'"), ("comment", "yes")],
)
def test_a_bad_input_is_named(server, tmp_path, capfd, name, value):
    assert Runner(tmp_path, server, {}, **{name: value}).borrow_client().gate() == (2, "")
    assert f"::error::The input `{name}`" in capfd.readouterr().err


@pytest.mark.slow
def test_cancelling_the_run_cancels_the_job(server, tmp_path):
    step = Runner(tmp_path, server, suite("time.sleep(600)"), baseline="").borrow_client().start(GATE)
    (job,) = until(lambda: server.client.jobs(state="running"))
    step.send_signal(signal.SIGINT)
    assert step.wait(60) != 0
    assert server.job(job.id, wait=60).state == "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "verdict"), [(2, "## PASSED"), (3, "## FAILED")])
def test_the_curl_recipe(server, tmp_path, factor, verdict):
    commit(tmp_path, suite())
    git(tmp_path, "update-ref", "refs/remotes/origin/main", "HEAD")
    commit(tmp_path, suite(factor=factor))
    recipe = re.search(r"## Plain curl.*?```sh\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)[1]
    done = subprocess.run(["sh", "-c", recipe], cwd=tmp_path, env=server.client_env, stdout=subprocess.PIPE)
    assert (done.returncode == 0, done.stdout.decode()[:9]) == (factor == 2, verdict)
