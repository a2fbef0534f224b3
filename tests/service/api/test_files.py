"""Files that a job keeps, from the worker's folder to a client's."""

import hashlib
import os
import re

import pytest

from kernelyard.errors import Refused
from kernelyard.schema import MAX_FILE_BYTES, MAX_FILES, JobFile, Request
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.pruning import prune_state
from tests.serving import suite_request

ODD_NAME = "out/deep/a b#?%é<i>.html"
WRITE = f"""
os.makedirs("out/deep")
pathlib.Path("out/a.csv").write_text("1,2")
pathlib.Path({ODD_NAME!r}).write_text("<script>alert(1)</script>")
"""


def ended(server, code, collect, **fields):
    return server.job(server.submit(suite_request(code, collect=collect, **fields)), wait=120)


def names(job):
    return [file.name for file in job.files]


@pytest.mark.parametrize("pattern", ["out/*", "./out/", "out\\**", " out/**/* "])
def test_a_pattern_as_people_type_it_keeps_a_folders_files(server, pattern):
    job = ended(server, WRITE, [pattern, "out/*.csv"])
    assert (job.state, job.warnings, names(job)) == ("passed", [], ["out/a.csv", ODD_NAME])
    assert job.files[0] == JobFile(name="out/a.csv", bytes=3, sha256=hashlib.sha256(b"1,2").hexdigest())


def test_a_file_needs_the_token_and_is_never_run_by_a_browser(server):
    job = ended(server, WRITE, ["out"], factor=3)
    assert job.state == "failed"
    assert server.client.file(job.id, ODD_NAME) == b"<script>alert(1)</script>"
    page = server.http.get(f"/ui/jobs/{job.id}").text
    assert "<i>" not in page
    link = re.findall(r'href="(jobs/\w+/files/[^"]+)', page)[1]
    headers = server.http.get(f"/{link}").headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment")
    assert (headers["X-Content-Type-Options"], "sandbox" in headers["Content-Security-Policy"]) == (
        "nosniff",
        True,
    )
    assert server.http.get(f"/{link}", headers={"Authorization": ""}).status_code == 401
    assert server.http.get(f"/jobs/{job.id}/files/suite.py").status_code == 404


def test_links_do_not_lead_out_of_the_source(server, tmp_path):
    (tmp_path / "private").write_text("not the job's")
    links = {"folder": str(tmp_path), "file": str(tmp_path / "private"), "own": "../suite.py", "loop": "loop"}
    code = (
        f"os.mkdir('out'); os.mkfifo('out/pipe'); [os.symlink(to, 'out/' + n) for n, to in {links}.items()]"
    )
    job = ended(server, code, ["out/**", "out/folder/*"])
    assert names(job) == ["out/own"]
    assert "lead out of the source" in job.warnings[0]
    assert "private" not in job.model_dump_json()
    swapped = ended(
        server, f"os.rename('../source', '../moved'); os.symlink({str(tmp_path)!r}, '../source')", ["*"]
    )
    assert swapped.files == []


@pytest.mark.parametrize("pattern", ["/etc/*", "../*", "out/../../x", "..\\x", "C:\\x", "out/**.csv", ""])
def test_a_pattern_that_leaves_the_source_or_is_malformed_is_refused(server, pattern):
    reply = server.http.post("/test", json=suite_request(collect=[pattern]))
    assert (reply.status_code, "collect" in reply.text) == (422, True)


def test_a_client_takes_no_name_that_leaves_its_output_folder():
    with pytest.raises(ValueError, match="relative path"):
        JobFile(name="../x", bytes=0, sha256="0" * 64)
    assert Request(collect=["."]).collect == ["."]


def test_the_job_says_what_was_left_out(server):
    code = f"""
os.mkdir("out")
open("out/0-huge", "wb").truncate({MAX_FILE_BYTES + 1})
open(b"out/0-\\xff", "wb")
for number in range({MAX_FILES + 7}): open(f"out/{{1000 + number}}", "wb")
"""
    job = ended(server, code, ["out/*", "*.png"])
    nothing, limits, name = job.warnings
    assert (job.state, len(job.files)) == ("passed", MAX_FILES)
    assert nothing == "No file matches *.png."
    assert all(words in limits for words in ("out/0-huge", "and 3 more", "500 files", "256 MiB"))
    assert "printable" in name


def test_pruned_files_are_said_to_be_gone(server):
    job = ended(server, WRITE, ["out/a.csv"])
    settings = ServiceSettings(state_dir=server.state_dir, file_budget_mib=0)
    prune_state(settings, [])
    assert not server.job(job.id).files_pruned  # Its client may be about to fetch them.
    for path in (settings.files_of(job.id), *settings.files_of(job.id).iterdir()):
        os.utime(path, (0, 0))
    prune_state(settings, [])
    job = server.job(job.id)
    assert (job.files_pruned, names(job)) == (True, ["out/a.csv"])
    assert "files are gone" in server.client.report(job.id, "md")
    with pytest.raises(Refused, match="pruned"):
        server.client.file(job.id, "out/a.csv")
