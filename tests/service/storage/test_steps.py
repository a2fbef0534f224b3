import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kernelyard.cli.flags import branch_label
from kernelyard.report.history import render_history
from kernelyard.schema import KernelFacts
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.history import MAX_BRANCHES, Histories, Selection
from tests.release.support import DATA
from tests.service.stored import job, keep, row
from tests.serving import suite_request
from tests.sources.trees import commit, git

SPILLS = "spills 544 bytes a thread, from none (registers 128 → 40)"


@pytest.fixture
def trends(tmp_path):
    with closing(Database(tmp_path / "jobs.db")) as database:
        histories = Histories(database)
        yield lambda **selection: histories.find(Selection(mode="cold", **selection)).trends


def run(us, commit, branch="main", suite="rmsnorm", **facts):
    return job(row(us, **facts), suite=suite, labels={"commit": commit, "branch": branch})


def spilling(suite="rmsnorm", count=12):
    """From the middle commit on, the kernel spills and the driver is newer."""
    rng, jobs = random.Random(0), []
    for n in range(count):
        slow = n >= count // 2
        kernel = KernelFacts(name="norm", arch="sm_90", registers=40 if slow else 128, local_bytes=544 * slow)
        facts = {"kernels": [kernel], "choice": f"BLOCK={64 << slow}", "peak_memory_bytes": 4_000_000 << slow}
        jobs.append(run((20.6 if slow else 20) * rng.gauss(1, 0.002), f"c{n}", suite=suite, **facts))
        jobs[-1].environment = {"driver": "580.1" if slow else "575.5", "torch": "2.11", "seed": n}
    return jobs


def test_a_step_has_its_commit_size_job_and_what_changed(tmp_path, trends):
    keep(tmp_path, *(jobs := spilling()))
    (trend,) = trends(limit=2)
    (step,) = trend.steps
    assert (step.previous_commit, step.previous_job) == ("c5", jobs[5].id)
    assert (step.commit, step.job, step.ratio) == ("c6", jobs[6].id, pytest.approx(1.03, abs=0.005))
    assert step.changes == [
        SPILLS,
        "tuning chose BLOCK=128, from BLOCK=64",
        "peak memory 8.00 MB, from 4.00",
        "driver 575.5 → 580.1",
    ]


def test_a_step_says_if_the_driver_changed_state(tmp_path, trends):
    jobs = spilling()
    for n, each in enumerate(jobs):
        each.environment["launch_floor_us"] = 0.8 if n < len(jobs) // 2 else 1.15
    keep(tmp_path, *jobs)
    assert "the smallest kernel takes 1.15 µs, from 0.8" in trends()[0].steps[0].changes


def test_branches_do_not_mix(tmp_path, trends):
    from_git = job(row(40), source={"git": "https://example.invalid/k.git", "ref": "fast"})
    jobs = [run(us, f"c{n}", branch) for n, (us, branch) in enumerate([(10, "main")] * 3 + [(20, "try")] * 3)]
    keep(tmp_path, *jobs, run(10, "c3"), from_git, job(row(50)))
    found = {trend.branch: ([p.median_us for p in trend.points], trend.steps) for trend in trends()}
    assert found == {"main": ([10] * 4, []), "try": ([20] * 3, []), "fast": ([40], []), None: ([50], [])}
    for name in ("fast", ""):
        assert [trend.branch for trend in trends(label=[f"branch={name}"])] == [name or None]


def test_many_pull_requests_leave_the_main_branch_first_and_can_all_be_found(tmp_path):
    keep(tmp_path, run(1, "a"), run(1, "b"), *(run(2, f"p{n}", f"pull/{n}") for n in range(8)))
    with closing(Database(tmp_path / "jobs.db")) as database:
        history = Histories(database).find(Selection(mode="cold"))
    assert history.branches == ["main", *(f"pull/{n}" for n in reversed(range(8)))]
    assert [trend.branch for trend in history.trends] == history.branches[:MAX_BRANCHES]
    assert "branch=pull/0" in render_history(history, "text")


def test_a_commit_run_again_is_one_point_in_its_first_place(tmp_path, trends):
    keep(tmp_path, first := run(10, "a"), run(10, "b"), run(15, "c"))
    assert [point.median_us for point in trends()[0].points] == [10, 10, 15]
    keep(tmp_path, again := run(11, "a"), run(15, "c"), run(90, "c"))
    (trend,) = trends()
    assert [(p.commit, p.median_us) for p in trend.points] == [("a", 10.5), ("b", 10), ("c", 15)]
    assert (trend.points[0].jobs, trend.steps) == ([first.id, again.id], [])


def test_commits_from_before_the_jobs_that_are_read_make_no_step(tmp_path, trends, monkeypatch):
    monkeypatch.setattr("kernelyard_service.storage.history.FEWEST_JOBS_READ", 6)
    old = [(5, "a"), (5, "b")]
    keep(tmp_path, *(run(*each) for each in [*old, *((10, f"c{n}") for n in range(6)), *old]))
    (trend,) = trends(limit=3)
    assert ([point.commit for point in trend.points], trend.steps) == (["c3", "c4", "c5"], [])


def test_uncommitted_experiments_are_points_but_make_no_step(tmp_path, trends):
    jobs = [run(us, name) for us, name in [(10, "a"), (10, "b"), (10, "c"), (20, "c"), (20, "c")]]
    for edited in jobs[3:]:
        edited.environment["source"] = {"changes": "uncommitted"}
    keep(tmp_path, *jobs)
    (trend,) = trends()
    assert ([point.median_us for point in trend.points], trend.steps) == ([10, 10, 10, 20, 20], [])


def test_the_releases_store_keeps_every_timing_and_gains_branches(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.executescript((DATA / "state/jobs.sql").read_text())
        (count,) = connection.execute("SELECT count(*) FROM points").fetchone()
    with closing(Database(tmp_path / "jobs.db")) as database:
        find = Histories(database).find
        cases = find(Selection(suite="suite.py")).cases
        found = [t for c in cases for t in find(Selection(suite="suite.py", param=[f"n={c['n']}"])).trends]
    assert sum(len(point.jobs) for trend in found for point in trend.points) == count > 0
    assert {p.commit for t in found if t.branch == "main" for p in t.points} == {"4f2a9c1", "b7d03e5"}


@pytest.mark.slow
def test_steps_in_json_the_command_line_and_the_page(server):
    keep(server.state_dir, *(jobs := spilling("stepped")))
    command = [sys.executable, "-m", "kernelyard", "history", "stepped", "--mode", "cold"]
    text = " ".join(subprocess.check_output(command, env=server.client_env, text=True).split())
    assert re.search(rf"ours: [23]\.\d% slower at c6 \(job {jobs[6].id}\)", text) and SPILLS in text
    (trend,) = server.http.get("/history?suite=stepped&mode=hot").json()["trends"]
    assert [step["commit"] for step in trend["steps"]] == ["c6"]
    steps = re.search(
        'id="steps">(.*?)</section>', server.http.get("/ui/history?suite=stepped").text, re.DOTALL
    )
    assert SPILLS in steps[1] and re.findall(r'href="ui/jobs/(\w+)"', steps[1]) == [jobs[6].id, jobs[5].id]


@pytest.mark.slow
def test_the_documented_bisection_finds_the_slow_commit(server, tmp_path):
    def suite(sleep):
        text = suite_request()["source"]["files"]["suite.py"]
        return {"suite.py": text.replace("    if not done:", f"    time.sleep({sleep})\n    if not done:")}

    def shell(script):
        env = server.client_env | {"PATH": f"{Path(sys.executable).parent}:{server.client_env['PATH']}"}
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    good = commit(tmp_path, suite(0.001))
    commit(tmp_path, {"notes": "harmless"})
    culprit = commit(tmp_path, suite(0.02))
    bad = commit(tmp_path, {"notes": "also harmless"})
    page = (Path(__file__).parents[3] / "docs/history.md").read_text()
    recipe = re.search(r"```sh\n(git bisect start.*?)```", page, re.DOTALL)[1]
    # A busy CPU is far noisier than a GPU, so the step and the limit are far larger.
    recipe = recipe.replace("GOOD", good).replace("BAD", bad).replace("1.5%", "200%")
    assert f"{culprit} is the first bad commit" in shell(recipe.replace("-p n=4096", "--device cpu"))
    assert git(tmp_path, "rev-parse", "HEAD") == bad
    assert server.client.jobs(limit=1)[0].request.labels == {}  # So a bisection stays out of main's history.

    shell("git switch --create try/é; kernelyard bench suite.py --device cpu")
    (trend,) = server.client.history("suite.py", labels={"branch": "try/é"}).trends
    assert [point.commit for point in trend.points] == [bad]


def test_the_branch_of_a_directory(tmp_path):
    assert branch_label(str(tmp_path), None) == {}
    first = commit(tmp_path, {})
    git(tmp_path, "tag", "v1")
    git(tmp_path, "update-ref", "refs/remotes/origin/fast", first)
    found = [
        branch_label(str(tmp_path), ref).get("branch") for ref in (None, "origin/fast", "v1", first, "-h")
    ]
    assert found == ["main", "fast", None, None, None]
