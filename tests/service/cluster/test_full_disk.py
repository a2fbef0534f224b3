"""Two real nodes, of which one has its work directory on a small disk of its own."""

import subprocess
from pathlib import Path

import pytest

from tests.service.cluster.test_cluster import KERNELYARD, Cluster
from tests.serving import Server, until

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def command(script):
    return {"command": ["sh", "-c", script], "source": {"files": {"a": ""}}, "device": "cpu"}


@pytest.mark.slow
def test_a_node_with_a_full_disk_is_set_aside_and_taken_back(tmp_path, tmp_path_factory, gate):
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs user namespaces")
    disk = tmp_path_factory.mktemp("d")
    mount = f'mount -t tmpfs -o size=80m none {disk} && KERNELYARD_WORK_DIR={disk} exec "$@"'
    with Server(tmp_path, "--cluster", cluster_address="127.0.0.1:0", node_name="well", drain_s=0) as server:
        cluster = Cluster(server, certificate=None)
        cluster.start("small", program=[*UNSHARE, "sh", "-c", mount, "sh", *KERNELYARD])
        filler = Path(f"/proc/{cluster.nodes['small'].pid}/root{disk}/filler")
        try:
            until(lambda: cluster.idle() == {"well", "small"})
            assert cluster.holder(server.hold(gate)) == "well"
            filler.touch()  # Only that node sees it.
            victim = server.submit(command(f"[ ! -e {disk}/filler ] || cat /dev/zero >> {disk}/filler"))
            until(lambda: server.http.get("/healthz").json()["status"] == "degraded")
            health = server.http.get("/healthz")
            assert health.status_code == 200
            assert f"work directory {disk} is nearly full" in health.json()["set_aside"]["small"]
            assert {status.node for status in server.client.gpus() if status.set_aside} == {"small"}
            assert "nearly full" in server.http.get("/").text

            others = [server.submit(command("true")) for _ in range(4)]
            gate.touch()
            jobs = [server.job(job_id, wait=120) for job_id in (victim, *others)]
            assert {(job.state, job.environment["node"]) for job in jobs} == {("passed", "well")}
            assert [job.attempts for job in jobs] == [2, 1, 1, 1, 1]

            filler.unlink()
            until(lambda: cluster.idle() == {"well", "small"})
            assert server.http.get("/healthz").json() == {"status": "ok"}
            gate.unlink()
            server.hold(gate)
            job = server.job(server.submit(command("true")), wait=120)
            assert (job.state, job.environment["node"]) == ("passed", "small")
        finally:
            cluster.nodes["small"].kill()
            cluster.nodes["small"].wait()
