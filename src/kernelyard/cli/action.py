"""The steps of action.yml: `python -m kernelyard.cli.action gate PAUSE`, then `publish`."""

import json
import os
import secrets
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from kernelyard.cli.common import Exit, print_report
from kernelyard.cli.github import MAX_COMMENT_BYTES, CannotComment, Comment
from kernelyard.report.markdown import fitted
from kernelyard.report.wording import one_line
from kernelyard.sources.git import GitFailed, git

MAX_SUMMARY_BYTES = 1 << 20
NO_REPORT = "## No result\n\nThe job was refused, or the service did not answer. The run's log says why.\n"


def gate(pause: str) -> NoReturn:
    """Becomes the client, whose report goes to the standard output."""
    arguments = _arguments()
    # The job's output could otherwise pass for a workflow command. The next step ends the pause.
    print(f"::stop-commands::{pause}", file=sys.stderr, flush=True)
    os.execv(sys.executable, [sys.executable, "-I", "-m", "kernelyard", *arguments])


def publish() -> None:
    path = Path(os.environ["REPORT"])
    report, pause = path.read_text("utf-8"), secrets.token_hex(16)
    print_report(f"::{path.suffix[1:]}::\n::stop-commands::{pause}\n{report}\n::{pause}::")
    with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a", encoding="utf-8") as summary:
        summary.write(fitted(report, MAX_SUMMARY_BYTES))
    # A run is most often cancelled by a newer one, whose comment must stand.
    cancelled = report.startswith("## CANCELLED")
    if _given("comment").lower() == "true" and (pull := _pull_request()) and not cancelled:
        try:
            _comment(pull, report or NO_REPORT)
        except CannotComment as error:
            _annotate("warning", f"The report was not posted as a comment: {error}")


def _comment(pull: dict[str, Any], report: str) -> None:
    repository, run = os.environ["GITHUB_REPOSITORY"], os.environ["GITHUB_RUN_ID"]
    link = f"{os.environ['GITHUB_SERVER_URL']}/{repository}/actions/runs/{run}"
    footer = f"\nFor commit {pull['head']['sha']}. [The run]({link}) has the whole report.\n"
    key = _given("comment-key") or " ".join(map(_given, ("command", "source", "suite", "cases")))
    comment = Comment(os.environ["GITHUB_API_URL"], repository, pull["number"], key, int(run))
    comment.post(fitted(report, MAX_COMMENT_BYTES - len(footer.encode())) + footer, _given("github-token"))


def _arguments() -> list[str]:
    for name in ("server", "token"):
        if not os.environ[f"KERNELYARD_{name.upper()}"].strip():
            _refuse(f"The input `{name}` is empty. A pull request from a fork gets no secrets.")
    if (command := _given("command")) not in ("bench", "test", "run"):
        _refuse("The input `command` must be bench, test or run.")
    if _given("comment").lower() not in ("true", "false", ""):
        _refuse("The input `comment` must be true or false.")
    for name in ("suite", "cases"):
        if command == "run" and _given(name):
            _refuse(f"The input `{name}` does not go with run: give the command in `args`, after --.")
    options = {"format": "md", "cases": _given("cases")}
    if command == "bench":
        options |= {"baseline": _baseline(), "max-slowdown": _given("max-slowdown")}
    # A pull request's commits are trial merges, which belong to no branch.
    pull = _pull_request()
    if branch := f"pull/{pull['number']}" if pull else os.environ.get("GITHUB_REF_NAME"):
        options["label"] = f"branch={branch}"
    arguments = [command, f"--source={_given('source')}"]
    arguments += [f"--{name}={value}" for name, value in options.items() if value]
    try:
        arguments += shlex.split(_given("args"))
    except ValueError as error:
        _refuse(f"The input `args` cannot be split into words: {error}.")
    return [*arguments, "--", _given("suite")] if _given("suite") else arguments


def _baseline() -> str:
    """GitHub merges a pull request into the base's tip, which can be newer than the event's `base.sha`."""
    baseline, pull = _given("baseline"), _pull_request()
    if pull and baseline == pull["base"]["sha"]:
        with suppress(GitFailed):  # The source is no checkout.
            # A shallow checkout hides the parents from `rev-parse`, but the commit's text names them.
            header = git(Path(_given("source")), "cat-file", "commit", "HEAD").partition("\n\n")[0]
            parents = [line.split()[1] for line in header.split("\n") if line.startswith("parent ")]
            if parents[1:] == [pull["head"]["sha"]]:
                return parents[0]
    return baseline


def _pull_request() -> dict[str, Any] | None:
    event = os.environ.get("GITHUB_EVENT_PATH")
    return json.loads(Path(event).read_bytes()).get("pull_request") if event else None


def _given(name: str) -> str:
    return os.environ[f"INPUT_{name.upper().replace('-', '_')}"].strip()


def _annotate(level: str, message: str) -> None:
    print(f"::{level}::{one_line(message).replace('%', '%25')}", file=sys.stderr)


def _refuse(message: str) -> NoReturn:
    _annotate("error", message)
    sys.exit(Exit.REFUSED)


if __name__ == "__main__":
    gate(sys.argv[2]) if sys.argv[1] == "gate" else publish()
