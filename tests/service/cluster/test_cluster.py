"""Three nodes and a service as real processes, on loopback, with mutual TLS."""

import hashlib
import re
import signal
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from kernelyard.errors import Refused
from kernelyard.schema import Request
from kernelyard.settings import Settings
from kernelyard.sources import pack, upload_path
from kernelyard_service.cluster.certificate import write_certificate
from kernelyard_service.cluster.transport import Endpoint
from tests.service.scheduling.test_progress import STOPPED, cancelled_once_hanging
from tests.serving import Server, alive, environment, suite_request, until, waiting_for

KERNELYARD = [sys.executable, "-m", "kernelyard"]


class Cluster:
    def __init__(self, server, certificate):
        self.server, self.certificate = server, certificate
        self.address = re.search(r"kernelyard node (\S+)", server.output)[1]
        server.env["KERNELYARD_CLUSTER_ADDRESS"] = self.address  # For its next start.
        self.nodes = {}

    def start(self, name, certificate=None, program=KERNELYARD):
        certificate = certificate or self.certificate
        command = [
            *program,
            "node",
            self.address,
            *(["--certificate", certificate] if certificate else []),
        ]
        with self.output(name).open("a") as output:
            env = environment(node_name=name, state_dir=self.server.directory / name)
            self.nodes[name] = subprocess.Popen(command, env=env, stdout=output, stderr=output)

    def output(self, name):
        return self.server.directory / f"{name}.log"

    def idle(self):
        return {status.node for status in self.server.client.gpus() if status.vendor == "cpu" and status.idle}

    def holder(self, job_id):
        return re.findall(rf"job {job_id}: attempt \d+ on (\w+)", self.server.output)[-1]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    certificate = directory / "cluster.pem"
    subprocess.run([*KERNELYARD, "certificate", certificate], check=True)
    flags = ["--cluster", "--certificate", certificate]
    with Server(directory, *flags, cluster_address="127.0.0.1:0", local_node=False) as server:
        cluster = Cluster(server, certificate)
        try:
            for name in "abc":
                cluster.start(name)
            yield cluster
        finally:
            for node in cluster.nodes.values():
                node.kill()
                node.wait()


@pytest.fixture
def cluster(processes):
    until(lambda: processes.idle() == set("abc"))
    return processes


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def test_tls_is_required_off_loopback(tmp_path):
    assert Endpoint.parse("tcp://127.0.0.1", None).port == 8786
    for address in ("0.0.0.0:8786", "gpu-node"):
        with pytest.raises(Refused, match="needs TLS"):
            Endpoint.parse(address, None)
    with pytest.raises(Refused, match="HOST:PORT"):
        Endpoint.parse(":8786", None)
    with pytest.raises(Refused, match="not a file from"):
        Endpoint.parse("127.0.0.1", tmp_path / "cluster.pem")
    write_certificate(tmp_path / "cluster.pem")
    assert stat.S_IMODE((tmp_path / "cluster.pem").stat().st_mode) == 0o600
    assert Endpoint.parse("gpu-node", tmp_path / "cluster.pem").protocol == "tls"
    with pytest.raises(Refused, match="exists"):
        write_certificate(tmp_path / "cluster.pem")


@pytest.mark.slow
def test_all_nodes_work_at_once(cluster, gate):
    server = cluster.server
    held = [server.hold(gate) for _ in range(3)]
    assert {cluster.holder(job_id) for job_id in held} == set("abc")
    fourth = server.job(server.submit(suite_request()))
    assert (fourth.place, fourth.attempts) == (1, 0)
    assert server.client.cancel(held.pop()).state == "cancelled"
    assert server.job(fourth.id, wait=120).state == "passed"
    gate.touch()
    assert [server.job(job_id, wait=120).state for job_id in held] == ["passed"] * 2


@pytest.mark.slow
def test_a_source_goes_out_and_a_long_log_comes_back(cluster, tmp_path):
    server, source = cluster.server, tmp_path / "source"
    source.mkdir()
    (source / "suite.py").write_text(
        suite_request("print('x' * 700_000 + 'end')")["source"]["files"]["suite.py"]
    )
    upload = server.client.upload(upload_path(tmp_path, pack(source, tmp_path)))
    job = server.client.submit("test", Request(suite="suite.py", source={"upload": upload}, device="cpu"))
    assert "x" * 700_000 + "end" in "".join(server.client.log(job.id, follow=True))
    assert server.job(job.id).state == "passed"


@pytest.mark.slow
def test_a_killed_nodes_job_moves_and_its_files_go_when_it_is_back(cluster, gate):
    job_id = cluster.server.hold(gate)
    name = cluster.holder(job_id)
    (directory,) = filter(Path.is_dir, Settings().work_dir.glob(f"kernelyard-{job_id}-*"))
    children = psutil.Process(cluster.nodes[name].pid).children(recursive=True)
    cluster.nodes[name].kill()
    cluster.nodes[name].wait()
    until(lambda: not alive(children))
    gate.touch()
    job = cluster.server.job(job_id, wait=120)
    assert (job.state, job.attempts, job.environment["node"] != name) == ("passed", 2, True)
    assert {s.reason for s in cluster.server.client.gpus() if s.node == name} == {"its node is not connected"}
    cluster.start(name)
    until(lambda: not directory.exists())


@pytest.mark.slow
def test_a_frozen_node_loses_its_job_and_rejoins(cluster, gate):
    server = cluster.server
    job_id = server.hold(gate)
    name = cluster.holder(job_id)
    with frozen(cluster.nodes[name]):
        gate.touch()  # Its worker finishes, so the node wakes with a result in hand.
        until(lambda: server.job(job_id).attempts == 2, timeout=45)
        job = server.job(job_id, wait=120)
    until(lambda: name in cluster.idle())
    assert (job.state, job.environment["node"] != name) == ("passed", True)
    assert server.job(job_id) == job


@pytest.mark.slow
def test_nodes_rejoin_a_restarted_service(cluster, gate):
    server = cluster.server
    running = server.hold(gate)
    server.stop(signal.SIGKILL)
    with frozen(cluster.nodes["a"]), frozen(cluster.nodes["b"]), frozen(cluster.nodes["c"]):
        early = server.start().job(server.submit(suite_request(waiting_for(gate))))
        assert "no connected node" in early.waiting
    gate.touch()
    assert [server.job(job_id, wait=120).state for job_id in (running, early.id)] == ["passed"] * 2
    until(lambda: cluster.idle() == set("abc"))


@pytest.mark.slow
def test_the_services_own_machine_is_a_node_and_names_may_clash(tmp_path, gate):
    with Server(tmp_path, "--cluster", cluster_address="127.0.0.1:0", node_name="a", drain_s=0) as server:
        cluster = Cluster(server, certificate=None)
        cluster.start("a")
        try:
            until(lambda: cluster.idle() == {"a", "a-2"})
            held = [server.hold(gate) for _ in range(2)]
            assert {server.job(job_id).environment["node"] for job_id in held} == {"a", "a-2"}
            assert server.stop() == 0
            gate.touch()
            server.start()
            assert [server.job(job_id, wait=120).state for job_id in held] == ["passed"] * 2
        finally:
            cluster.nodes["a"].kill()
            cluster.nodes["a"].wait()


@pytest.mark.slow
def test_a_node_of_another_release_stays_out(cluster):
    code = "import runpy, kernelyard_service.cluster.agent as agent; agent.CALLS_VERSION = None"
    cluster.start(
        "old", program=[sys.executable, "-c", f"{code}; runpy.run_module('kernelyard', None, '__main__')"]
    )
    until(lambda: "old runs another release" in cluster.server.output)
    assert "old" not in {status.node for status in cluster.server.client.gpus()}
    cluster.nodes["old"].terminate()
    assert cluster.nodes["old"].wait(60) == 0


@pytest.mark.slow
def test_a_node_with_another_certificate_stays_out(cluster, tmp_path):
    write_certificate(tmp_path / "other.pem")
    cluster.start("stranger", tmp_path / "other.pem")
    until(lambda: "certificate verify failed" in cluster.output("stranger").read_text())
    assert "stranger" not in {status.node for status in cluster.server.client.gpus()}
    cluster.nodes["stranger"].terminate()
    assert cluster.nodes["stranger"].wait(60) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "request_", "finished"), STOPPED)
def test_a_cancel_keeps_what_a_node_had_finished(cluster, kind, request_, finished):
    job = cancelled_once_hanging(cluster.server, kind, request_)
    assert (job.state, len(job.rows + job.tests)) == ("cancelled", finished)


@pytest.mark.slow
def test_a_command_runs_on_a_node_and_its_files_come_back(cluster):
    script = "head -c 9000000 /dev/urandom > big; : > empty; sha256sum big"
    request = {"source": {"files": {"a": ""}}, "command": ["sh", "-c", script], "collect": ["big", "empty"]}
    job = cluster.server.job(cluster.server.submit(request | {"device": "cpu"}), wait=120)
    assert (job.state, job.exit_code, cluster.server.client.file(job.id, "empty")) == ("passed", 0, b"")
    assert hashlib.sha256(cluster.server.client.file(job.id, "big")).hexdigest() in cluster.server.log(job.id)
