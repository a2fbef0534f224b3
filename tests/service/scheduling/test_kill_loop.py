"""The full size: KILLS=50 JOBS=200 pytest tests/service/scheduling/test_kill_loop.py -s"""

import os
import random
import re
import signal
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from kernelyard.schema import Request
from kernelyard.settings import Settings
from tests.serving import Server, alive, suite_request, until

KILLS = int(os.environ.get("KILLS", 4))
JOBS = int(os.environ.get("JOBS", 16))


@pytest.mark.slow
@pytest.mark.timeout(300 + 30 * KILLS)
def test_every_accepted_job_ends_once(tmp_path):
    rng = random.Random(0)
    request = Request(**suite_request("time.sleep(0.1)"))
    children, first_results = [], {}

    with Server(tmp_path) as server, ThreadPoolExecutor(4) as pool:

        def submit(delay):
            time.sleep(delay)
            return server.client.submit("test", request).id

        def note_results():
            for job in server.client.jobs(limit=2 * JOBS):
                if job.state.ended or job.id in first_results:
                    assert first_results.setdefault(job.id, job) == job

        submissions = []
        for kill in range(KILLS):
            batch = range(kill, JOBS, KILLS)
            if rng.random() < 0.7:  # Otherwise most kills would come while the runner is still warming up.
                submissions.append(pool.submit(submit, 0))
                batch = batch[1:]
                server.job(submissions[-1].result(), wait=120)
            submissions += [pool.submit(submit, rng.uniform(0, 1)) for _ in batch]
            note_results()
            time.sleep(rng.uniform(0, 1))
            children.extend(psutil.Process(server.process.pid).children(recursive=True))
            server.stop(signal.SIGKILL)
            until(lambda: not alive(children))
            server.start()

        accepted = [submission.result() for submission in submissions]
        jobs = [server.job(job_id, wait=300) for job_id in accepted]
        note_results()
        assert server.client.gpus()[-1].idle

    print(
        "\nstates:", Counter(str(job.state) for job in jobs), "attempts:", Counter(j.attempts for j in jobs)
    )
    assert len(accepted) == JOBS
    assert sorted(accepted) == sorted(first_results)
    assert all(job.state == "passed" or "died 3 times" in job.error.message for job in jobs)
    assert not [path for job_id in accepted for path in Settings().work_dir.glob(f"*{job_id}*")]
    assert any(job.attempts > 1 for job in jobs)
    assert max(Counter(re.findall(r"job (\w+): (?:passed|failed|error)", server.output)).values()) == 1
    with closing(sqlite3.connect(server.state_dir / "jobs.db")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
