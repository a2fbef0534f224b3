"""Times a page of jobs, and a case's history with its steps, on a real service that holds many jobs.

The jobs are made up: the default job's six implementations in three modes, with the H100's noise, a step
every 40 commits, every tenth commit run twice, and every third job a pull request's comparison.

Run from the checkout: python -m benchmarks.history_load
"""

import argparse
import os
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.service_load import report, time_reads
from kernelyard.schema import MODES, Job, KernelFacts
from kernelyard_service.storage.database import Database, jobs, labels
from kernelyard_service.storage.history import record
from tests.service.stored import job, row, timing
from tests.serving import Server

IMPLS = 6
# Every implementation, and one that does not exist. It differs on each read, so no reply is remembered.
ANEW = "".join(f"impl=impl{k}&" for k in range(IMPLS)) + "impl={}"
NOISE = {"cold": 0.005, "hot": 0.011, "call": 0.04}


def made_up(number: int, cases: int) -> Job:
    commit, is_pull = number - (number % 10 == 1), number % 3 == 2
    slow = commit // 40 % 2
    kernels = [KernelFacts(name="norm", arch="sm_90", registers=40, local_bytes=64 * slow)]
    rows = [row(1, f"impl{k}", {"n": n}, kernels=kernels) for n in range(cases) for k in range(IMPLS)]
    for each in rows:
        level = 20 * (1 + 0.05 * slow * (each.impl == "impl0"))
        each.timings = {
            mode: timing(level * random.gauss(1, NOISE[mode]), ratio=1.001 if is_pull else None)
            for mode in MODES
        }
    branch = f"pull/{number // 12}" if is_pull else "main"
    return job(*rows, labels={"branch": branch, "commit": f"{commit:040x}", "project": "norms"})


def fill(state_dir: Path, count: int, cases: int) -> None:
    """In one transaction, where the service would wait for the disk twice for each job."""
    state_dir.mkdir(parents=True)
    with closing(Database(state_dir / "jobs.db")) as database, database.write() as connection:
        for seq in range(1, count + 1):
            ended = made_up(seq, cases)
            texts = {"summary": ended.model_dump_json(exclude={"rows"}), "result": ended.model_dump_json()}
            columns = {"seq": seq, "id": ended.id, "kind": "bench", "suite": "rmsnorm", "state": "passed"}
            connection.execute(jobs.insert(), columns | texts | {"attempts": 1, "deaths": 0})
            pairs = ended.request.labels.items()
            connection.execute(labels.insert(), [{"name": n, "value": v, "seq": seq} for n, v in pairs])
            record(connection, ended)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--cases", type=int, default=1, help="in each job")
    parser.add_argument("--reads", type=int, default=1000, help="of each kind")
    parser.add_argument(
        "--keep", metavar="DIR", help="keep the store here, and use it again: filling takes minutes"
    )
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as directory:
        server = Server(options.keep or directory)
        if not server.state_dir.exists():
            fill(server.state_dir, options.stored, options.cases)
        with closing(Database(server.state_dir / "jobs.db")) as database, database.read() as connection:
            ids = list(connection.scalars(jobs.select().with_only_columns(jobs.c.id)))
        with server:
            report("jobs stored", str(len(ids)))
            report("load average, cores", f"{os.getloadavg()[0]:.1f}, {os.cpu_count()}")
            history, start = "/history?param=n=0", time.perf_counter()
            trends = server.http.get(history).json()["trends"]
            report("the first history, which loads the solver", f"{time.perf_counter() - start:.2f} s")
            report("its trends, and their steps", f"{len(trends)}, {sum(len(t['steps']) for t in trends)}")
            for name, path in [
                ("a page of jobs", "/jobs?before={}"),
                ("the overview", "/?before={}"),
                ("history: one branch and mode", f"{history}&label=branch=main&mode=cold"),
                ("history: one branch, every mode", f"{history}&label=branch=main"),
                ("history: every branch and mode", history),
                ("history's page, without its chart", f"/ui{history}"),
            ]:
                time_reads(server, name, path, ids, options.reads)
                if "history" in path:
                    time_reads(
                        server, "  the first read after a job has ended", f"{path}&{ANEW}", ids, options.reads
                    )


if __name__ == "__main__":
    main()
