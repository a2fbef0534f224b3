"""A node masks its own secrets, which the service never learns."""

import pytest

from tests.run.test_secrets import PASSED, WITHHELD, run_leaky_job
from tests.service.cluster.test_cluster import Cluster
from tests.serving import Server, until


@pytest.mark.slow
def test_a_nodes_secrets_do_not_reach_the_service(tmp_path, monkeypatch):
    with Server(tmp_path, "--cluster", cluster_address="127.0.0.1:0", local_node=False) as server:
        for name, value in (WITHHELD | PASSED).items():
            monkeypatch.setenv(name, value)
        cluster = Cluster(server, certificate=None)
        cluster.start("a")
        try:
            until(cluster.idle)
            assert "'HF_TOKEN': '***'" in run_leaky_job(server)
        finally:
            cluster.nodes["a"].terminate()
            cluster.nodes["a"].wait()
