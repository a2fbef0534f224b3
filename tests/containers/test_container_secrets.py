"""A container gets only the variables that the operator passes, and they are masked."""

import pytest

from tests.run.test_secrets import PASSED, WITHHELD, run_leaky_job
from tests.serving import Server


@pytest.mark.docker
@pytest.mark.slow
def test_a_passed_secret_is_masked(image, network, tmp_path):
    settings = {"docker_image": image("rocm"), "docker_network": network, "cache_dir": tmp_path / "cache"}
    with Server(tmp_path, "--runner", "docker", env=WITHHELD | PASSED, **settings) as server:
        assert "'HF_TOKEN': '***'" in run_leaky_job(server)
