import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from xml.etree import ElementTree

import pytest

from kernelyard.errors import Refused
from kernelyard.report.history import render_history
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.history import Histories, Selection
from kernelyard_service.storage.store import Store
from tests.service.storage.test_store import FIRST_FORMAT
from tests.service.stored import job, keep, row, timing


@pytest.fixture
def find(tmp_path):
    def find(**selection):
        with closing(Database(tmp_path / "jobs.db")) as database:
            return Histories(database).find(Selection(**selection))

    return find


def medians(history):
    return [[point.median_us for point in trend.points] for trend in history.trends]


def test_unlike_figures_are_kept_apart(tmp_path, find):
    keep(
        tmp_path,
        job(row(1)),
        job(row(2), gpu="NVIDIA H200"),
        job(row(3, timer="profiler")),
        job(row(4, ratio=1.2), state="failed"),
        job(row(5, versus="new")),
        job(row(6, differs="bf16 out")),
        job(row(7), allow_busy=True),
        job(row(8), suite="other"),
        job(row(9, status="wrong")),
        job(row(10)),
    )
    found = find(mode="cold")
    assert medians(found) == [[1, 10], [2], [3], [4, 5], [6]]
    assert [trend.paired for trend in found.trends] == [False, False, False, True, False]
    assert medians(find(mode="hot", device=" h200")) == [[1]]
    assert medians(find(device="%")) == []


def test_a_cases_modes_are_those_that_its_filters_leave(tmp_path):
    on_a_cpu = job(row(1, timings={"call": timing(1, "wall")}), gpu="CPU", labels={"branch": "try"})
    keep(tmp_path, job(row(1), row(1, params={"n": 9}), labels={"branch": "main"}), on_a_cpu)
    with closing(Database(tmp_path / "jobs.db")) as database:
        modes = Histories(database).modes
        assert modes(Selection(param=["n=8"], mode="hot")) == ["cold", "hot", "call"]
        assert modes(Selection(param=["n=8"], label=["branch=try"])) == ["call"]
        assert modes(Selection(param=["n=8"], device="H100")) == ["cold", "hot"]
        assert modes(Selection()) == []


def test_the_newest_points_of_a_label_with_their_commits_and_warnings(tmp_path, find):
    labels = [{"branch": "main" if n % 2 else "try", "commit": f"c{n}"} for n in range(1, 9)]
    jobs = [job(row(n, warnings=["hot"]), labels=of, warnings=["blind"]) for n, of in enumerate(labels, 1)]
    keep(tmp_path, *jobs)
    (trend,) = find(mode="cold", label=["branch=main"], limit=2).trends
    assert [(p.job, p.commit, p.median_us, p.warnings) for p in trend.points] == [
        (jobs[4].id, "c5", 5, ["blind", "hot"]),
        (jobs[6].id, "c7", 7, ["blind", "hot"]),
    ]
    assert medians(find(mode="cold", label=["commit=c3", "branch=main"])) == [[3]]
    assert medians(find(mode="cold", label=["commit=c3", "branch=try"])) == []


def test_commits_that_differ_are_shown_differently(tmp_path, find):
    clean, edited = job(row(1)), job(row(2))
    clean.environment["source"] = {"commit": "ab" * 20}
    edited.environment["source"] = {"commit": "ab" * 20, "changes": "uncommitted"}
    keep(tmp_path, clean, edited, *(job(row(3), labels={"commit": f"release-2026-12-{n}"}) for n in (24, 25)))
    history = find(mode="cold")
    names = [line.split()[0] for line in render_history(history, "text").splitlines()[-4:]]
    assert names == ["release-2026-12-25", "release-2026-12-24", "abababababab-dirty", "abababababab"]
    ticks = set(ElementTree.fromstring(render_history(history, "svg")).itertext())
    assert {"abababa", "abababa-dirty", "releas…6-12-24", "releas…6-12-25"} <= ticks


def test_a_case_is_found_as_people_type_it(tmp_path, find):
    plain, moe = {"n": 8, "eps": 1e-6}, {"n": 8, "eps": 1e-6, "moe": True}
    keep(tmp_path, job(row(1, params=plain), row(2, params=moe)), job(row(3, params={"eps": 1e-6, "n": 8})))
    assert (find(param=["n=8"]).cases, find(param=["n=8"]).trends) == ([plain, moe], [])
    assert medians(find(param=["n = 8", "eps=0.000001"], mode="cold")) == [[1, 3]]
    assert medians(find(param=["moe=true"], mode="cold")) == medians(find(param=["moe=True"], mode="cold"))
    assert medians(find(param=["moe=true"], mode="cold")) == [[2]]
    assert find(param=["eps=small"]).cases == find(param=["moe=1"]).cases == []
    with pytest.raises(Refused, match="'size'; valid: eps, moe, n"):
        find(param=["size=8"])


def test_a_list_of_shapes_with_different_names(tmp_path, find):
    cases = [{"layer": "qkv", "m": 1000}, {"layer": "up", "m": 16, "bias": False}]
    keep(tmp_path, job(*(row(us, params=case) for us, case in enumerate(cases, 1))))
    assert medians(find(param=["m=1e3"], mode="cold")) == [[1]]
    assert medians(find(param=["bias=NO"], mode="cold")) == [[2]]
    lines = [line.split() for line in render_history(find(), "text").splitlines()[-2:]]
    assert lines == [["layer=qkv", "m=1000"], ["layer=up", "m=16", "bias=False"]]


def test_a_suites_path_is_found_however_it_is_spelled(tmp_path, find):
    keep(tmp_path, job(row(1), suite="suite.py"), job(row(2), suite="./suite.py"))
    for suite in ("suite.py", "./suite.py "):
        assert medians(find(suite=suite, mode="cold")) == [[1, 2]]


def test_spaces_around_a_label_do_not_count(tmp_path, find):
    spaced = {"branch ": " main\r\n", "branch": "main\n"}
    keep(tmp_path, job(row(1), labels=spaced), job(row(2), labels={"branch": "main"}), job(row(3)))
    for label in ("branch=main", " branch = main "):
        assert medians(find(mode="cold", label=[label])) == [[1, 2]]


def test_a_result_that_is_fenced_off_is_not_indexed(tmp_path, find):
    with closing(Database(tmp_path / "jobs.db")) as database:
        late, _ = Store(database).add(job(row(1)), None)
        assert not Store(database).finish(late, attempt=1)
    assert find().cases == []


def test_the_first_formats_timings_are_filled_in(tmp_path, find):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.executescript(FIRST_FORMAT.read_text())
    (trend,) = find(suite="suite.py").trends
    assert (trend.timer, trend.points[0].commit) == ("wall", "abc")
    assert trend.points[0].median_us == pytest.approx(7.3335)


@pytest.mark.slow
def test_over_http_and_from_the_command_line(server):
    jobs = [
        job(row(us), row(9, params={"n": 16}), suite="kept", labels={"commit": f"c{us}"}) for us in (2, 3)
    ]
    keep(server.state_dir, *jobs)

    def history(*arguments):
        command = [sys.executable, "-m", "kernelyard", "history", "kept", *arguments]
        return subprocess.check_output(command, env=server.client_env, text=True)

    reply = server.http.get("/history?suite=kept&param=n=8")
    assert json.loads(history("-p", "n=8", "--format", "json")) == reply.json()
    text = history("-p", "n=8", "--mode", "cold")
    assert "NVIDIA H100: cold, by graph replay, alone" in text
    assert [[*line.split()[:2], line.split()[-1]] for line in text.splitlines()[-2:]] == [
        ["c3", "3.00", jobs[1].id],
        ["c2", "2.00", jobs[0].id],
    ]
    with pytest.raises(subprocess.CalledProcessError, match="exit status 2"):
        history("-p", "n=8", "-p", "n=16")
    assert "n=16" in server.http.get("/history?suite=kept&format=md").text
    assert "No timings match" in server.http.get("/history?suite=none&format=text").text
    chart = ElementTree.fromstring(server.http.get("/history?suite=kept&param=n=8&format=svg").content)
    assert {"c2", "c3"} <= set(chart.itertext())
