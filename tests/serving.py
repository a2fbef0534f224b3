"""Starts the real service as a subprocess, on loopback.

with Server(tmp_path, max_queued=5) as server:  # Keywords are settings.
    job = server.http.post("/test?wait=60", json=suite_request("print('hello')")).json()
"""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from kernelyard.client import Client

SUITE = """\
import os, pathlib, signal, time
import torch
from kernelyard import Suite

suite = Suite("double", params={{"n": [8]}})

@suite.inputs
def inputs(n, device):
    return (torch.randn(n, device=device),)

@suite.reference
def reference(x):
    return x * 2

done = []

@suite.impl("add")
def add(x):
    if not done:
        done.append(True)
{code}
    return x * {factor}
"""


def suite_request(code="pass", factor=2, **fields):
    """A one-case CPU job that runs `code` once, while it holds the device. Any other factor is wrong."""
    text = SUITE.format(code=textwrap.indent(code, " " * 8), factor=factor)
    return {"suite": "suite.py", "source": {"files": {"suite.py": text}}, "device": "cpu", **fields}


def until(condition, timeout=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


def environment(**settings):
    return os.environ | {f"KERNELYARD_{name.upper()}": str(value) for name, value in settings.items()}


class Server:
    """Keeps its port, token and state when it is started again."""

    def __init__(self, directory, *arguments, env=None, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.state_dir = self.directory / "state"
        self.env = environment(state_dir=self.state_dir, **settings) | (env or {})
        self.arguments = arguments
        self.port = 0
        self._output = self.directory / "server.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        self.http.close()
        self.client.__exit__()

    @property
    def output(self):
        """Standard output and error, of every start."""
        return self._output.read_text(errors="replace")

    @property
    def client_env(self):
        """For a CLI that is to use this service."""
        return environment(server=self.url, token=self.token)

    def start(self):
        command = [sys.executable, "-m", "kernelyard", "serve", "--port", str(self.port), *self.arguments]
        with self._output.open("a") as output:
            seen = len(self.output)
            self.process = subprocess.Popen(
                command, env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

        def greeted():
            assert self.process.poll() is None, self.output
            return re.search(r"Serving on (http://127.0.0.1:(\d+))", self.output[seen:])

        try:
            greeting = until(greeted)
        except BaseException:
            self.process.kill()
            raise
        if not self.port:
            self.url, self.port = greeting[1], int(greeting[2])
            self.token = self.env.get("KERNELYARD_TOKEN") or (self.state_dir / "token").read_text().strip()
            headers = {"Authorization": f"Bearer {self.token}"}
            self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
            self.client = Client(self.url, self.token)
        return self

    def stop(self, signum=signal.SIGTERM):
        self.process.send_signal(signum)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def submit(self, request, kind="test"):
        response = self.http.post(f"/{kind}", json=request)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def job(self, job_id, wait=0):
        return self.client.job(job_id, wait)

    def log(self, job_id):
        return "".join(self.client.log(job_id))

    def hold(self, gate, **fields):
        """Returns the id of a job that has the CPU, and keeps it until the file `gate` exists."""
        job_id = self.submit(suite_request(waiting_for(gate), **fields))
        until(lambda: "holding" in self.log(job_id) or self.job(job_id).state.ended)
        assert (job := self.job(job_id)).state == "running", job.error
        return job_id


def waiting_for(path):
    """Code for `suite_request` that holds the device until the file exists."""
    return f"print('holding', flush=True)\nwhile not os.path.exists({str(path)!r}): time.sleep(0.02)"


def alive(processes):
    """Those that still run. An orphan that nobody has reaped yet does not."""

    def runs(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))
