"""Today's service, started on a state directory that the release wrote, and read as the release read it."""

import json
import shutil
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest
from pydantic import TypeAdapter

from tests.release import released_schema
from tests.release.support import DATA, fields, frozen, route, serving, until

JOBS, ROUTES = frozen("jobs"), frozen("routes")
ENDED = ["bench", "comparison", "wrong", "pytest", "cancelled"]
QUEUED = ["queued-inline", "queued-upload"]
MEDIA_TYPES = {
    "json": "application/json",
    "text": "text/plain",
    "md": "text/markdown",
    "csv": "text/csv",
    "junit": "application/xml",
    "svg": "image/svg+xml",
}
CLOSED_SETS = {
    "/jobs/{id}": (
        released_schema.Job,
        "kind state request.modes[] rows[].status rows[].versus rows[].params[] rows[].timings{key} "
        "rows[].timings[].timer rows[].timings[].change.verdict tests[].outcome request.params[][]",
    ),
    "/history": (released_schema.History, "trends[].mode trends[].timer cases[][]"),
}


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    state = shutil.copytree(DATA / "state", directory / "state", ignore=shutil.ignore_patterns("*.sql"))
    with closing(sqlite3.connect(state / "jobs.db")) as connection:
        connection.executescript((DATA / "state/jobs.sql").read_text())
    token = (state / "token").read_text().strip()
    # With one attempt, the job that the release was killed under ends as an `error`.
    with serving(directory, token, node_name="today", image="an-image", max_attempts=1) as http:
        yield http


def path(name):
    return f"/jobs/{JOBS[name]['reply']['id']}"


def get(http, url, **params):
    response = http.get(url, params=params or None)
    assert response.status_code == 200, response.text
    return response


def parse(shape, response):
    """As the released client does."""
    assert response.is_success, response.text
    return TypeAdapter(shape).validate_json(response.content, extra="ignore")


def without_new_fields(today, released):
    if isinstance(today, dict) and isinstance(released, dict):
        return {name: without_new_fields(today[name], released[name]) for name in released if name in today}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return list(map(without_new_fields, today, released))
    return today


@pytest.mark.parametrize("name", ENDED)
def test_an_ended_job_and_its_log_read_as_they_did(http, name):
    released, response = JOBS[name]["reply"], get(http, path(name))
    assert without_new_fields(response.json(), released) == released
    assert parse(released_schema.Job, response).state == response.headers["Kernelyard-State"]
    assert get(http, f"{path(name)}/log").text == JOBS[name]["log"]


@pytest.mark.parametrize(("url", "released"), frozen("queries").items(), ids=list(frozen("queries")))
def test_history_and_lists_read_as_they_did(http, url, released):
    assert without_new_fields(get(http, url).json(), released) == released


@pytest.mark.parametrize("name", ENDED)
@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_an_ended_job_has_every_report(http, name, format):
    released, response = JOBS[name]["reply"], get(http, path(name), format=format)
    assert response.headers["Content-Type"].startswith(MEDIA_TYPES[format])
    if format in ("junit", "svg"):
        ElementTree.fromstring(response.content)
    if format != "svg":
        assert all(row["impl"] in response.text for row in released["rows"])


@pytest.mark.parametrize("format", ["text", "md", "svg"])
def test_history_has_every_report(http, format):
    response = get(http, "/history", suite="suite.py", label="branch=main", format=format)
    assert response.headers["Content-Type"].startswith(MEDIA_TYPES[format])
    assert "scaled" in response.text


@pytest.mark.parametrize("name", QUEUED)
def test_a_queued_job_runs_and_passes(http, name):
    response = get(http, path(name), wait=240)
    job = parse(released_schema.Job, response)
    assert (job.state, [row.status for row in job.rows]) == ("passed", ["ok"]), job.error
    assert (job.environment["node"], job.environment["image"]) == ("today", "an-image")
    released = {field: JOBS[name]["reply"][field] for field in ("id", "kind", "request", "created_at")}
    assert without_new_fields(response.json(), released) == released


def test_an_interrupted_job_counts_its_attempt(http):
    job = parse(released_schema.Job, get(http, path("interrupted"), wait=240))
    assert (job.state, job.error.kind, job.attempts) == ("error", "service", 1)


@pytest.mark.parametrize("name", JOBS)
def test_an_idempotency_key_still_gives_its_job(http, name):
    sent, headers = JOBS[name], {"Idempotency-Key": name}
    again = http.post(sent["route"], json=sent["body"], headers=headers)
    assert parse(released_schema.Job, again).id == sent["reply"]["id"]
    assert http.post(sent["route"], json=sent["body"] | {"priority": 1}, headers=headers).status_code == 409


@pytest.mark.parametrize("name", ["comparison", "wrong", "pytest"])
def test_a_new_job_parses_under_the_released_schema(http, name):
    sent = JOBS[name]
    accepted = parse(released_schema.Job, http.post(sent["route"], json=sent["body"] | {"labels": {}}))
    job = parse(released_schema.Job, get(http, f"/jobs/{accepted.id}", wait=240))
    released = released_schema.Job.model_validate_json(json.dumps(sent["reply"]))

    def outline(job):
        rows = [(row.impl, row.status, [bool(t.change) for t in row.timings.values()]) for row in job.rows]
        return job.kind, job.state, job.error and job.error.kind, rows, [test.outcome for test in job.tests]

    assert outline(job) == outline(released), job.error


def test_a_running_and_a_cancelled_job_parse_under_the_released_schema(http):
    url = f"/jobs/{parse(released_schema.Job, http.post('/test', json=JOBS['cancelled']['body'])).id}"
    until(lambda: parse(released_schema.Job, http.get(url)).state not in ("queued", "building"))
    parse(released_schema.Job, http.post(f"{url}/cancel"))
    assert parse(released_schema.Job, get(http, url, wait=240)).state == "cancelled"


def test_the_other_replies_parse_under_the_released_schema(http):
    assert len(parse(list[released_schema.Job], http.get("/jobs"))) >= len(JOBS)
    assert parse(released_schema.History, http.get("/history?suite=suite.py")).trends
    assert parse(list[released_schema.DeviceStatus], http.get("/gpus"))
    suites = parse(list[released_schema.SuiteInfo], http.get("/suites"))
    assert {"rmsnorm", "rmsnorm_quant", "advantage", "peak"} <= {suite.name for suite in suites}
    (upload,) = (DATA / "state/sources").iterdir()
    uploaded = parse(dict[str, str], http.post("/sources", content=upload.read_bytes()))
    assert uploaded["id"] == JOBS["queued-upload"]["body"]["source"]["upload"]


@pytest.mark.parametrize("url", CLOSED_SETS)
def test_closed_sets_gained_no_value(http, url):
    model, names = CLOSED_SETS[url]
    openapi, schema = get(http, "/openapi.json").json(), model.model_json_schema()
    reply = openapi["paths"][url]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    today, released = fields(reply, openapi["components"]["schemas"]), fields(schema, schema["$defs"])
    for name in names.split():
        assert today[name] <= released[name], name


@pytest.mark.parametrize("name", ROUTES)
def test_routes_keep_their_parameters_and_fields(http, name):
    released, today = ROUTES[name], route(get(http, "/openapi.json").json(), name)
    assert set(released["fields"]) <= set(today["fields"])
    assert released["parameters"].keys() <= today["parameters"].keys()
    for parameter, need in today["parameters"].items():
        assert need in ("optional", released["parameters"].get(parameter)), parameter


def test_pages_keep_their_addresses(http):
    token = (DATA / "state/token").read_text().strip()
    for url in ("/", "/ui/history", *(f"/ui{path(name)}" for name in ENDED)):
        assert get(http, url).headers["Content-Type"].startswith("text/html")
        assert http.post(url, data={"token": token}).is_redirect
    assert http.post("/ui/sign-out").is_redirect
