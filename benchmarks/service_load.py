"""Loads a real service over HTTP: submissions, reads, waiting clients, memory and CPU at rest.

Run from the checkout: python -m benchmarks.service_load
"""

import argparse
import http.client
import itertools
import json
import os
import random
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import sqlalchemy as sa

from kernelyard_service.storage.database import Database, jobs, labels
from tests.serving import Server, suite_request

SUBMITTERS = 4
WAITERS = 200


class Connection(http.client.HTTPConnection):
    """The client shares the cores with the service, and this one costs a fraction of httpx."""

    def __init__(self, server: Server) -> None:
        super().__init__("127.0.0.1", server.port)
        self.authorization = {"Authorization": f"Bearer {server.token}"}

    def call(self, path: str, body: str | None = None, **headers: str) -> bytes:
        self.request("POST" if body else "GET", path, body, self.authorization | headers)
        reply = self.getresponse()
        content = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{path}: {reply.status} {content!r}")
        return content


def multiply(state_dir: Path, count: int) -> list[str]:
    """Copies the store's one ended job until there are `count`."""
    with closing(Database(state_dir / "jobs.db")) as database, database.write() as connection:
        row = connection.execute(sa.select(jobs)).one()._asdict()
        ids = [row["id"]]
        for seq in range(2, count + 1):
            ids.append(f"{random.getrandbits(64):016x}")
            copy = {name: row[name].replace(row["id"], ids[-1]) for name in ("id", "summary", "result")}
            connection.execute(jobs.insert(), row | copy | {"seq": seq})
            connection.execute(labels.insert(), {"name": "branch", "value": "main", "seq": seq})
    return ids


def submit(server: Server, count: int) -> list[str]:
    body = json.dumps(suite_request(labels={"branch": "load"}))

    def some(share: int) -> list[str]:
        with closing(Connection(server)) as connection:
            keys = ({"Idempotency-Key": os.urandom(16).hex()} for _ in range(share, count, SUBMITTERS))
            return [json.loads(connection.call("/test", body, **key))["id"] for key in keys]

    with ThreadPoolExecutor(SUBMITTERS) as pool:
        return list(itertools.chain(*pool.map(some, range(SUBMITTERS))))


def time_reads(server: Server, name: str, path: str, ids: list[str], count: int) -> None:
    times = []
    with closing(Connection(server)) as connection:
        for job_id in random.choices(ids, k=count):
            start = time.perf_counter()
            connection.call(path.format(job_id))
            times.append(1000 * (time.perf_counter() - start))
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    report(name, f"median {statistics.median(times):.1f} ms, p99 {p99:.1f} ms")


def rest(server: Server, name: str, seconds: float) -> None:
    service = psutil.Process(server.process.pid)
    family = [service, *service.children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in family)
    time.sleep(seconds)
    used = sum(sum(process.cpu_times()[:2]) for process in family) - before
    report(name, f"{100 * used / seconds:.1f}% of a core")


def memory(server: Server, name: str) -> None:
    report(name, f"{psutil.Process(server.process.pid).memory_info().rss >> 20} MiB")


def report(name: str, figure: str) -> None:
    print(f"{name:<44}{figure}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=100_000)
    parser.add_argument("--queued", type=int, default=10_000)
    parser.add_argument("--reads", type=int, default=1000, help="of each kind")
    options = parser.parse_args()
    random.seed(0)
    report("load average, cores", f"{os.getloadavg()[0]:.1f}, {os.cpu_count()}")

    with tempfile.TemporaryDirectory() as directory, Server(directory, drain_s=0) as server:
        model = suite_request(params={"n": list(range(1, 19))}, labels={"branch": "main"})
        server.http.post("/bench?wait=600&check=true", json=model).raise_for_status()
        memory(server, "memory, one job stored")
        server.stop()
        stored = multiply(server.state_dir, options.stored)
        server.start()
        server.job(server.submit(suite_request()), wait=600)
        rest(server, "at rest, with its child processes", 10)

        held = server.hold(Path(directory) / "gate", timeout_s=86_400)
        start = time.perf_counter()
        queued = submit(server, options.queued)
        report(
            f"submissions, {SUBMITTERS} clients",
            f"{len(queued) / (time.perf_counter() - start):.0f} a second",
        )
        memory(server, f"memory, {len(stored)} stored and {len(queued)} queued")
        for name, path, ids in [
            ("an ended job", "/jobs/{}", stored),
            ("a queued job", "/jobs/{}", queued),
            ("a page of ended jobs", "/jobs?before={}", stored),
            ("a page of queued jobs", "/jobs?state=queued&before={}", queued),
            ("a page by label and state", "/jobs?label=branch=main&state=passed&before={}", stored),
        ]:
            time_reads(server, name, path, ids, options.reads)

        memory(server, "memory, after the reads")
        waiters = [Connection(server) for _ in range(WAITERS)]
        for waiter in waiters:
            waiter.request("GET", f"/jobs/{held}?wait=600", headers=waiter.authorization)
        server.job(held, wait=2)
        time_reads(
            server, f"an ended job, beside {WAITERS} waiting clients", "/jobs/{}", stored, options.reads
        )
        memory(server, f"memory, with {WAITERS} waiting clients")
        start = time.perf_counter()
        server.client.cancel(held)
        answered = sum(waiter.getresponse().status == 200 for waiter in waiters)
        report("waiting clients answered", f"{answered} in {time.perf_counter() - start:.2f} s")

        server.stop(signal.SIGKILL)
        with closing(Database(server.state_dir / "jobs.db")) as database, database.read() as connection:
            kept = set(queued).intersection(connection.scalars(sa.select(jobs.c.id)))
        report("submissions kept through kill -9", f"{len(kept)} of {len(queued)}")


if __name__ == "__main__":
    main()
