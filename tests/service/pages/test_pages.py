"""The pages and the cookie over plain HTTP. test_browser.py has what needs a browser."""

import hmac
import html
import re
import subprocess
import sys
from urllib.parse import urljoin

import httpx
import pytest

from kernelyard.schema import Progress
from tests.service.stored import job, keep, row
from tests.serving import Server, suite_request


@pytest.fixture
def visitor(server):
    with httpx.Client(base_url=server.url, trust_env=False) as visitor:
        yield visitor


@pytest.fixture
def reader(server, visitor):
    assert visitor.post("/", data={"token": server.token}).status_code == 303
    return visitor


@pytest.mark.parametrize("path", ["/", "/ui/history?suite=a%26b", "/ui/jobs/nope?mode=warm"])
def test_a_page_asks_for_the_token_and_then_comes_back(server, visitor, path):
    for reply in (visitor.get(path), visitor.post(path, data={"token": "wröng"})):
        assert (reply.status_code, 'name="token"' in reply.text, dict(visitor.cookies)) == (401, True, {})
    reply = visitor.post(path, data={"token": f" {server.token}\r\n"})
    assert urljoin(server.url + path, reply.headers["Location"]) == server.url + path
    cookie = reply.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and server.token not in cookie
    assert visitor.get(path).status_code != 401


def test_the_cookie_only_reads(reader, passed):
    paths = reader.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for method in methods:
            reply = reader.request(method, path.format(id=passed.id, name="a.txt"))
            assert reply.status_code == (200 if method == "get" else 401), path
    (value,) = reader.cookies.values()
    assert reader.post("/bench", headers={"Authorization": f"Bearer {value}"}).status_code == 401
    assert reader.post("/", data={"token": value}).status_code == 401


def test_an_altered_or_expired_cookie_does_not(server, reader):
    ((name, value),) = reader.cookies.items()
    expired = f"1.{hmac.digest(server.token.encode(), b'1', 'sha256').hex()}"
    for bad in (f"9{value}", expired, "", "é.é"):
        assert reader.get("/jobs", headers={"Cookie": f"{name}={bad}".encode()}).status_code == 401
    reader.post("/ui/sign-out")
    assert reader.get("/jobs").status_code == 401


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/ui/jobs/nope", 404, "no job 'nope'"),
        ("/ui", 404, "no page at '/ui'"),
        ("/ui/jobs/a/b", 404, "no page at"),
        ("/ui/static/nope.css", 404, "no page at"),
        ("/ui/sign-out", 405, "no page at"),
        ("/?before=nope", 404, "no job 'nope'"),
        ("/?state=done", 422, "passed"),
        ("/?label=commit", 422, "NAME=VALUE"),
        ("/ui/history?limit=0", 422, "limit"),
        ("/?state=&suite=+none+&label=", 200, "No job matches"),
        ("/ui/history?suite=none&device=&label=", 200, "No timings match"),
    ],
)
def test_a_page_says_what_is_amiss(reader, path, status, words):
    reply = reader.get(path)
    assert (reply.status_code, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert words in html.unescape(reply.text)


@pytest.mark.slow
def test_history_opens_on_a_suite_that_has_some(tmp_path):
    server = Server(tmp_path)
    keep(server.state_dir, job(row(7), suite="suite.py"))
    with server:
        assert "7.00" in server.http.get("/ui/history").text
        assert "No timings match" in server.http.get("/ui/history?suite=rmsnorm").text


@pytest.mark.slow
def test_no_link_is_refused(server, reader):
    wide = {f"p{n}": n for n in range(40)}
    never_timed = row(1, params={"new": 1, "a=b": " c&d"}, status="wrong", timings={})
    labels = {"links": "all", "a=b": "#1 & 50%+", "branch": "fix/a&b=c"}
    jobs = [
        job(*rows, suite="links", labels=labels) for rows in ([row(1)], [never_timed], [row(1, params=wide)])
    ]
    keep(server.state_dir, *jobs)
    seen, waiting = set(), ["/?label=links=all"]
    while waiting:
        reply = reader.get(url := waiting.pop())
        assert reply.status_code == 200, url
        found = (
            re.findall(r'(?:href|src)="([^"#]*)', reply.text)
            if "html" in reply.headers["Content-Type"]
            else []
        )
        links = {urljoin("/", html.unescape(link)) for link in found}
        # Other tests' suites and jobs are not followed.
        links = {
            link for link in links if re.search("|".join(["links", "a%3Db", *(j.id for j in jobs)]), link)
        }
        waiting += links - seen
        seen |= links
    assert {"param=new%3D1", "param=p39%3D39", "format=svg"} <= set(re.split("[?& ]", " ".join(seen)))


def test_every_label_is_shown_and_finds_its_job(server, reader):
    labels = {"device": "bench-3", "created": "by-cron", "torch>=2.9": "yes"}
    keep(server.state_dir, ended := job(row(1), suite="labelled", labels=labels))
    shown = re.findall("<dd>(.*?)</dd>", reader.get(f"/ui/jobs/{ended.id}").text)
    assert {ended.device.uuid, *labels.values()} <= set(shown)
    links = re.findall(r'class="label" href="([^"#]*)', reader.get("/?suite=labelled").text)
    assert [ended.id in reader.get(html.unescape(link)).text for link in links] == [True] * 3


def test_a_cancelled_job_is_called_nothing_else(server, reader):
    cancelled = job(row(1), state="cancelled")
    cancelled.progress = Progress(done=1, total=3)
    keep(server.state_dir, cancelled)
    for path in (f"/ui/jobs/{cancelled.id}", f"/jobs/{cancelled.id}?format=text"):
        text = reader.get(path).text
        assert "CANCELLED" in text and "1 of 3 cases" in text and "incomplete" not in text.lower()


def test_older_jobs_keep_the_filter(server, reader):
    jobs = [job(suite="paged") for _ in range(51)]
    keep(server.state_dir, job(suite="other"), *jobs)
    older = re.search(r'href="([^"]*)">Older', reader.get("/?suite=paged").text)[1]
    assert re.findall(r'href="ui/jobs/(\w+)"', reader.get(html.unescape(older)).text) == [jobs[0].id]


def test_the_command_repeats_the_job_with_its_seed(server, reader, held):
    ended = job(row(1), device="cpu", params={"hidden": [320]}, labels={"again": "it's $HOME `id`"})
    ended.environment["seed"] = 7
    keep(server.state_dir, ended)
    command = re.search(r'id="command">(.*?)</pre>', reader.get(f"/ui/jobs/{ended.id}").text, re.DOTALL)[1]
    subprocess.run(html.unescape(command).replace("wait=86400", "wait=0"), shell=True, env=server.client_env)
    again, _ = server.client.jobs(labels=ended.request.labels)
    assert again.request == ended.request.model_copy(update={"seed": 7})


@pytest.mark.slow
@pytest.mark.parametrize("remote", [True, False])
def test_the_command_line_links_to_the_page_and_saves_the_chart(server, reader, tmp_path, remote):
    (tmp_path / "suite.py").write_text(suite_request()["source"]["files"]["suite.py"])
    # With a service, it must work where matplotlib is not installed.
    code = (
        f"import sys; {'sys.modules.update(matplotlib=None);' * remote} import kernelyard.cli as c; c.main()"
    )
    arguments = ["bench", "suite.py", "--device", "cpu", "--format", "svg", "--svg", "out/chart.svg"]
    env = server.client_env if remote else None
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == (tmp_path / "out/chart.svg").read_bytes()
    assert b"CPU run" in done.stdout and b"</svg>" in done.stdout
    if remote:
        assert "PASSED" in reader.get(re.search(r"Its page: (\S+)", done.stderr.decode())[1]).text
