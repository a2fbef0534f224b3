"""The service reaches a real engine through a relay, and the relay stops."""

import os
import socket
import threading
from contextlib import suppress

import pytest

from tests.containers.test_docker_runner import containers
from tests.serving import Server, until

pytestmark = [pytest.mark.docker, pytest.mark.slow]


class Relay:
    def __init__(self, path):
        self.path = path
        self._engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")

    def __enter__(self):
        self._sockets = [listener := socket.create_server(str(self.path), family=socket.AF_UNIX)]
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def __exit__(self, *_):
        self.path.unlink()
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += ends
                ends[1].connect(self._engine)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


def command(script):
    return {"command": ["sh", "-c", script], "source": {"files": {"a": ""}}, "device": "cpu"}


def test_a_job_under_which_the_engine_stops_is_an_error(image, network, engine, tmp_path_factory):
    directory = tmp_path_factory.mktemp("e")
    relay = Relay(directory / "s")
    settings = {"docker_image": image("rocm"), "docker_network": network}
    with Server(
        directory, "--runner", "docker", env={"DOCKER_HOST": f"unix://{relay.path}"}, **settings
    ) as server:
        with relay:
            job_id = server.submit(command("echo asleep; sleep 600"))
            until(lambda: "asleep" in server.log(job_id))
        [container] = containers(engine, server.state_dir)
        container.kill()  # As an engine does when it stops.
        job = server.job(job_id, wait=120)
        assert (job.state, "Docker engine" in job.error.message) == ("error", True)
        health = server.http.get("/healthz")
        assert (health.status_code, "Docker engine does not answer" in health.text) == (503, True)
        with relay:
            until(lambda: server.http.get("/healthz").status_code == 200)
            assert containers(engine, server.state_dir) == []
