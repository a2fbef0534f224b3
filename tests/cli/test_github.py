import pytest

from kernelyard.cli.github import MAX_COMMENT_BYTES, CannotComment, Comment
from kernelyard.report import render
from kernelyard.report.blocks import Verbatim
from kernelyard.report.markdown import as_markdown, fitted
from kernelyard.schema import Error
from tests.fake_github import FakeGitHub
from tests.service.stored import job, row

VISITOR = {"id": 3, "login": "visitor", "type": "User"}


@pytest.fixture
def github():
    with FakeGitHub() as github:
        yield github


def post(github, text, token="workflow", key="gate", run=1):
    Comment(github.url, "team/kernels", 7, key, run).post(text, token)


def texts(github):
    return [comment["body"].split("\n")[-1] for comment in github.comments]


@pytest.mark.parametrize("token", ["workflow", "personal"])
def test_only_its_own_comment_is_updated_however_long_the_thread(github, token):
    post(github, "copied", token, run=999)
    github.comments[0]["user"] = VISITOR
    for _ in range(120):
        github.add("Looks good", VISITOR)
    post(github, "first", token)
    post(github, "second", token, run=2)
    assert texts(github) == ["copied", *["Looks good"] * 120, "second"]


def test_each_gate_has_a_comment_which_an_older_run_leaves_alone(github):
    post(github, "newer", run=10)
    post(github, "older", run=9)
    post(github, "another", key="--> other gate")
    assert texts(github) == ["newer", "another"]


@pytest.mark.parametrize(("token", "words"), [("expired", "401.*Bad credentials"), ("", "github-token")])
def test_a_refusal_names_its_cause(github, token, words):
    with pytest.raises(CannotComment, match=words):
        post(github, "text", token)


def test_thousands_of_regressions_fit_with_the_worst_and_their_causes_first(github):
    cause = "spills 544 bytes a thread, from none"
    rows = [row(9, params={"n": n}, ratio=1.1 + n / 1000, kernel_changes=[cause]) for n in range(1200)]
    text = fitted(render(job(*rows, state="failed"), "md"), MAX_COMMENT_BYTES)
    post(github, text)
    order = [text.index(words) for words in (cause, "Regressions", "| ours (n=1199)", "Against the baseline")]
    assert order == sorted(order) and "shortened" in text


def test_a_compilers_error_that_is_longer_than_a_comment_keeps_its_two_ends(github):
    failed = job(state="failed")
    failed.error = Error(kind="build", message=f"a.cu(7): error: no {'cute::Layout<int>, ' * 5000}matches")
    post(github, text := fitted(render(failed, "md"), MAX_COMMENT_BYTES))
    assert "```text\na.cu(7): error" in text and "matches\n```\n" in text and failed.id in text


def test_a_report_is_never_cut_inside_a_jobs_output():
    report = as_markdown([Verbatim("a\n\n```\n\n| @everyone\n" * 3)] * 5)
    assert fitted(report, len(report)) == report
    for limit in range(40, len(report), 7):
        text = fitted(report, limit)
        assert len(text) <= limit and text.count("````") == 2 * text.count("````text")
        assert text.count("@everyone") == 3 * text.count("````text")
