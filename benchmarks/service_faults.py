"""Kills a service and its two nodes under a stream of jobs, and then crowds it with waiting clients.

Run from the checkout, on Linux with `ip` and user namespaces: python -m benchmarks.service_faults

The service and each node have a network namespace of their own, joined by veth pairs and mutual TLS. None has
a way out, and the host's network is not touched. Each node has two fake GPUs, whose locks are real.
"""

import argparse
import math
import os
import random
import re
import resource
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.service_load import Connection, report
from kernelyard.gpus.claims import claimed_ahead_of
from kernelyard.gpus.lock import GpuLock
from kernelyard.schema import Job, Request
from kernelyard_service.cluster.certificate import write_certificate
from kernelyard_service.crowding import raise_file_limit
from tests.service.cluster.test_cluster import Cluster
from tests.serving import Server, alive, until

GPUS = {"a": ["GPU-a0", "GPU-a1"], "b": ["GPU-b0", "GPU-b1"]}
ON_FAKE_GPUS = """
import runpy, pytest
from tests.gpus.fake_nvml import Card, install
install(pytest.MonkeyPatch(), [Card(uuid) for uuid in {}])
runpy.run_module("kernelyard", None, "__main__")
"""
PATIENCE_S = 600


def ip(line: str, inside: list[str] | None = None) -> None:
    subprocess.run([*(inside or []), "ip", *line.split()], check=True)


@contextmanager
def network(number: int) -> Iterator[list[str]]:
    """A namespace that is wired to this one. Gives the words that run a command in it."""
    holding = ["unshare", "--net", "sh", "-c", "echo; cat"]  # Until its input closes.
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        inside = ["nsenter", f"--target={holder.pid}", "--net"]
        ip(f"link add node{number} type veth peer name service netns {holder.pid}")
        ip(f"address add 10.77.{number}.1/24 dev node{number}")
        ip(f"link set node{number} up")
        ip(f"address add 10.77.{number}.2/24 dev service", inside)
        for line in ("link set lo up", "link set service up", f"route add default via 10.77.{number}.1"):
            ip(line, inside)
        yield inside


class Trial:
    def __init__(self, server: Server, cluster: Cluster, networks: dict[str, list[str]]) -> None:
        self.server, self.cluster, self._networks = server, cluster, networks
        self.faults = 0

    def start(self, name: str) -> None:
        if name == "service":
            self.server.start()
            return
        own = [
            f"KERNELYARD_{kind.upper()}_DIR={self.folder(name, kind)}" for kind in ("work", "cache", "lease")
        ]
        python = [sys.executable, "-c", ON_FAKE_GPUS.format(GPUS[name])]
        self.cluster.start(name, program=[*self._networks[name], "env", *own, *python])

    def kill(self, name: str) -> list[psutil.Process]:
        """Gives the processes that it had started."""
        process = self.server.process if name == "service" else self.cluster.nodes[name]
        descendants: list[psutil.Process] = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
        return descendants

    def folder(self, name: str, kind: str) -> Path:
        return Path(self.server.directory, name, kind)

    def submit(self, script: str, **fields: object) -> str:
        request = {"command": ["sh", "-c", script], "source": {"files": {"a": ""}}, "collect": ["out"]}
        return str(self.server.client.submit("test", Request.model_validate(request | fields)).id)

    def all_idle(self) -> bool:
        return sum(gpu.idle and gpu.vendor != "cpu" for gpu in self.server.client.gpus()) == 4

    def expect_none(self, name: str, count: int) -> None:
        report(name, f"{count:d}")
        self.faults += count


def kill_under_jobs(trial: Trial, jobs: int, kills: int) -> None:
    """Each kill comes within half a second of a job's running, at the service or at that job's node."""
    server, start = trial.server, time.monotonic()
    first_results: dict[str, list[Job]] = {}
    submissions: list[Future[str]] = []
    victims: Counter[str] = Counter()
    orphans = []

    def note_results() -> None:
        for job in server.client.jobs(limit=jobs + 1):
            if job.state.ended or job.id in first_results:
                seen = first_results.setdefault(job.id, [])
                seen += [job] * (job not in seen)

    def submit(delay_s: float, run_s: float, gpus: int) -> str:
        time.sleep(delay_s)
        return trial.submit(f"sleep {run_s:.2f}; head -c 8 /dev/urandom > out", gpus=gpus)

    def running_on() -> str | None:
        if running := server.client.jobs(state="running"):
            return str(random.choice(running).environment["node"])
        unfinished = any(server.client.jobs(state=state) for state in ("queued", "building", "running"))
        return None if unfinished or not all(each.done() for each in submissions) else random.choice([*GPUS])

    with ThreadPoolExecutor(8) as pool:
        for kill in range(kills):
            for _ in range(kill, jobs, kills):
                times = random.uniform(0, 1), random.uniform(0, 1)
                submissions.append(pool.submit(submit, *times, gpus=random.choice([1, 1, 1, 2])))
            note_results()
            node = until(running_on, PATIENCE_S)
            time.sleep(random.uniform(0, 0.5))
            victim = random.choice([node, "service"])
            victims["service" if victim == "service" else "node"] += 1
            orphans += trial.kill(victim)
            trial.start(victim)
            until(lambda: not any("not connected" in gpu.reason for gpu in server.client.gpus()), PATIENCE_S)
        accepted = [submission.result() for submission in submissions]
    ended = [server.job(job_id, wait=PATIENCE_S) for job_id in accepted]
    note_results()
    until(trial.all_idle, PATIENCE_S)

    report("jobs; kills of the service, of a node", f"{jobs}; {victims['service']}, {victims['node']}")
    report("jobs by their number of attempts", str(dict(sorted(Counter(j.attempts for j in ended).items()))))
    report("time", f"{time.monotonic() - start:.0f} s")
    lost = [job for job in ended if job.state != "passed" or len(server.client.file(job.id, "out")) != 8]
    trial.expect_none("jobs that did not pass with their file", len(lost))
    for job in lost:
        report(job.id, f"{job.state}: {job.error}")
    trial.expect_none("jobs that nobody asked for", len(first_results.keys() - set(accepted)))
    logged = Counter(re.findall(r"job (\w+): (?:passed|failed|error)", server.output))
    doubled = [job_id for job_id in accepted if logged[job_id] > 1 or len(first_results.get(job_id, ())) > 1]
    trial.expect_none("jobs with a second result", len(doubled))
    trial.expect_none(
        "leases and claims left", sum(leases_left(trial.folder(n, "lease"), GPUS[n]) for n in GPUS)
    )
    trial.expect_none("processes left", len(alive(orphans)))
    directories = [path for name in GPUS for path in trial.folder(name, "work").glob("kernelyard-*-????*")]
    trial.expect_none("job directories left", sum(p.is_dir() and "-node-" not in p.name for p in directories))
    with closing(sqlite3.connect(server.state_dir / "jobs.db")) as store:
        trial.expect_none(
            "faults in the store", store.execute("PRAGMA integrity_check").fetchall() != [("ok",)]
        )


def leases_left(directory: Path, uuids: list[str]) -> int:
    held = 0
    for lock in (GpuLock(directory, uuid) for uuid in uuids):
        try:
            until(lock.try_acquire, 1)  # A node takes each lock for a moment, to report its status.
        except AssertionError:
            held += 1
        lock.release(used=False)
    claimed = claimed_ahead_of((math.inf,), directory)
    return held + len(claimed)


def crowd(trial: Trial, waiters: int, follow: bool) -> None:
    """The clients wait for 20 jobs behind one GPU, while other clients read, and run jobs on the rest."""
    server, gate = trial.server, trial.server.directory / "gate"
    trial.submit(f"until [ -e {gate} ]; do sleep 0.2; done", device="GPU-a0")
    until(lambda: server.client.jobs(state="running"), PATIENCE_S)
    awaited = [trial.submit("true", device="GPU-a0") for _ in range(20)]

    def time_reads(name: str, more: Callable[[], bool]) -> None:
        times: list[float] = []
        with closing(Connection(server)) as connection:
            while more() or len(times) < 2:
                start = time.perf_counter()
                connection.call(f"/jobs/{random.choice(awaited)}")
                times.append(1000 * (time.perf_counter() - start))
        p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
        report(name, f"median {statistics.median(times):.1f} ms, p99 {p99:.1f} ms, most {max(times):.0f} ms")

    def measure(setting: str) -> None:
        until_s = time.monotonic() + 10
        time_reads(f"a read, {setting}", lambda: time.monotonic() < until_s)
        times = []
        for _ in range(10):
            start = time.perf_counter()
            trial.faults += server.job(trial.submit("true", device="GPU-b0"), PATIENCE_S).state != "passed"
            times.append(time.perf_counter() - start)
        report(f"a whole job, {setting}", f"median {statistics.median(times):.2f} s")

    measure("alone")
    raise_file_limit()
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        clients = [stack.enter_context(closing(Connection(server))) for _ in range(waiters)]
        for number, client in enumerate(clients):
            path = f"/jobs/{awaited[number % 20]}" + ("/log?follow=true" if follow else "?wait=3600")
            client.request("GET", path, headers=client.authorization)
        server.job(awaited[0], wait=2)
        measure(f"beside {waiters} waiting")
        report("the service's memory", f"{psutil.Process(server.process.pid).memory_info().rss >> 20} MiB")
        start = time.perf_counter()
        gate.touch()
        passed = b"] passed" if follow else b'"state":"passed"'
        answers = pool.submit(lambda: sum(passed in client.getresponse().read() for client in clients))
        time_reads("a read, while they are answered", lambda: not answers.done())
        report("their 20 jobs run, and all answered, in", f"{time.perf_counter() - start:.1f} s")
        trial.expect_none("clients that did not get their result", waiters - answers.result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=500)
    parser.add_argument("--kills", type=int, default=200, help="0 leaves that part out")
    parser.add_argument("--waiters", type=int, default=2000, help="0 leaves that part out")
    parser.add_argument("--follow", action="store_true", help="the clients follow logs, in place of wait")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        again = [sys.executable, "-m", "benchmarks.service_faults", "--inside", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--user", "--map-root-user", "--net", *again])
    random.seed(0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    report("load average, cores", f"{os.getloadavg()[0]:.1f}, {os.cpu_count()}")
    # The usual soft limit, which the service must raise for itself.
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    ip("link set lo up")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        networks = {name: stack.enter_context(network(number)) for number, name in enumerate(GPUS)}
        write_certificate(certificate := directory / "cluster.pem")
        server = Server(
            directory,
            "--cluster",
            certificate=certificate,
            cluster_address="10.77.0.1:8786",
            cache_dir=directory / "cache",
            local_node=False,
            max_attempts=options.kills + 2,  # So that every job must pass, however often it is hit.
        )
        trial = Trial(stack.enter_context(server), Cluster(server, certificate), networks)
        for name in GPUS:
            trial.start(name)
            stack.callback(trial.kill, name)
        until(trial.all_idle, PATIENCE_S)
        if options.kills:
            kill_under_jobs(trial, options.jobs, options.kills)
        if options.waiters:
            crowd(trial, options.waiters, options.follow)
    sys.exit(1 if trial.faults else 0)


if __name__ == "__main__":
    main()
