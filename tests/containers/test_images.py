"""The real Dockerfiles, make targets and Compose file, in a real engine."""

import json
import re
import shutil
import socket
import stat
import uuid
from urllib.parse import quote

import httpx
import pytest

from tests.packaging.commands import CPU_JOB, ROOT, copy_checkout, run

pytestmark = [pytest.mark.docker, pytest.mark.slow]

# The whole selection would take as long as `make test` for each image.
FEW_TESTS = "ARGS=tests/gpus/test_amd.py tests/packaging"
INSPECT = """
import json, os, shutil, sys
from kernelyard.builder import default_target, find_extension
build = find_extension(default_target(sys.argv[1]))
tools = [tool for tool in ("git", "ccache", "cmake", "ninja", "g++") if shutil.which(tool)]
print(json.dumps({"uid": os.getuid(), "library": str(build.path), "tools": tools}))
"""
# The test engine has no bridge, so the service listens on the host's loopback itself.
OVERRIDE = """
services:
  {profile}:
    network_mode: host
    ports: !reset []
    command: [kernelyard, serve]
    environment: [KERNELYARD_PORT={port}]
    healthcheck: {{interval: 1s}}
"""
STAND_IN_DEVICE = '    devices: !override ["/dev/null:/dev/kfd"]\n'


@pytest.mark.parametrize("backend", ["rocm", "cuda"])
def test_an_image_holds_the_extension_and_the_build_tools(engine, image, backend):
    output = engine.containers.run(
        image(backend), ["python", "-c", INSPECT, backend], network_mode="none", remove=True
    )
    assert json.loads(output) == {
        "uid": 10001,
        "library": f"/opt/kernelyard/src/kernelyard/prebuilt/libkernelyard_{backend}.so",
        "tools": ["git", "ccache", "cmake", "ninja", "g++"],
    }


@pytest.mark.parametrize(("backend", "label"), [("rocm", r"rocm\d+\.\d+"), ("cuda", r"cu\d+")])
def test_the_documented_recipe_builds_a_projects_wheel(image, network, tmp_path, backend, label):
    project = shutil.copytree(ROOT / "examples/extension", tmp_path / "project")
    (recipe,) = re.findall(r"docker run [^`]*--project[^`]*", (ROOT / "docs/containers.md").read_text())
    recipe = recipe.replace("kernelyard:rocm", image(backend)).replace(
        "--backend rocm", f"--backend {backend}"
    )
    run("bash", "-c", recipe.replace("docker run", f"docker run --network {network}"), cwd=project)

    (wheel,) = project.glob("dist/*.whl")
    version = wheel.name.split("-")[1]
    assert re.fullmatch(rf"1\.0\+{label}", version)
    assert quote(wheel.name) in (project / "dist/index.html").read_text()
    install = f"pip install --no-deps --no-index --target /tmp/in -f /dist/index.html leaky=={version}"
    use = "PYTHONPATH=/tmp/in python -c 'import leaky, torch; print(leaky.leaky_relu(-torch.ones(1), 0.5))'"
    command = ["docker", "run", "--rm", "--network=none", f"--volume={project}/dist:/dist", image(backend)]
    assert "-0.5" in run(*command, "sh", "-c", f"{install} && {use}").stdout


def test_a_source_change_installs_and_compiles_nothing(engine, image, network, tmp_path):
    checkout = copy_checkout(tmp_path)
    with (checkout / "src/kernelyard/errors.py").open("a") as source:
        source.write(f"# {uuid.uuid4()}\n")
    before = engine.images.get(image("cuda"))
    command = ["docker", "build", "--quiet", "--file=Dockerfile.cuda", "--build-arg=BASE_IMAGE"]
    built = run(*command, "--build-arg=ARCHS=", f"--network={network}", ".", cwd=checkout, DOCKER_BUILDKIT=1)
    after = engine.images.get(built.stdout.strip())

    def library(image):
        command = "sha256sum src/kernelyard/prebuilt/libkernelyard_cuda.so"  # No two of nvcc's runs agree.
        return engine.containers.run(image, command, network_mode="none", remove=True)

    try:
        old, new = (image.attrs["RootFS"]["Layers"] for image in (before, after))
        assert old[:-2] == new[:-2] and old[-2] != new[-2]
        assert library(before) == library(after)
    finally:
        after.remove()


@pytest.mark.parametrize(("backend", "vendor"), [("rocm", "AMD"), ("cuda", "NVIDIA")])
def test_make_test_says_that_there_was_no_gpu(image, backend, vendor):
    image(backend)
    output = run("make", f"test-{backend}", FEW_TESTS).stdout
    assert re.search(r"\d+ passed", output)
    assert output.splitlines()[-1].startswith(f"This host has no {vendor} GPU")


def test_make_test_fails_when_a_test_cannot_run(image):
    image("rocm")
    done = run(ROOT / "scripts/test-in-image", "rocm", "tests/absent.py", check=False)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR


def test_make_test_fails_on_a_gpu_host_whose_gpu_is_not_seen(image, tmp_path):
    image("rocm")
    variables = {"GPU_FLAGS": "--device /dev/null:/dev/kfd", "KERNELYARD_LEASE_DIR": tmp_path / "leases"}
    done = run("make", "test-rocm", check=False, **variables)
    assert done.returncode != 0
    assert "no device matches 'rocm'" in done.stderr


@pytest.mark.parametrize("profile", ["rocm", "cuda", "cpu"])
def test_a_compose_profile_is_one_service_on_loopback(profile):
    config = json.loads(run("docker", "compose", "--profile", profile, "config", "--format", "json").stdout)
    (service,) = config["services"].values()
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert service["pid"] == "host"
    assert ("devices" in service, "deploy" in service) == (profile == "rocm", profile == "cuda")


@pytest.mark.parametrize(("profile", "backend"), [("cpu", "cuda"), ("rocm", "rocm")])
def test_compose_serves_a_job_and_keeps_it(image, tmp_path, profile, backend):
    image(backend)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    override = tmp_path / "override.yaml"
    override.write_text(OVERRIDE.format(profile=profile, port=port) + STAND_IN_DEVICE * (profile == "rocm"))
    token, leases = uuid.uuid4().hex, tmp_path / "leases"

    def compose(*arguments):
        options = [
            f"--project-name=test-{port}",
            f"--profile={profile}",
            "-f",
            "compose.yaml",
            "-f",
            override,
        ]
        return run(
            "docker", "compose", *options, *arguments, KERNELYARD_TOKEN=token, KERNELYARD_LEASE_DIR=leases
        )

    def request(method, path, **options):
        return httpx.request(
            method, f"http://127.0.0.1:{port}{path}", timeout=300, trust_env=False, **options
        )

    signed = {"Authorization": f"Bearer {token}"}
    try:
        compose("up", "--wait")
        assert request("POST", "/bench").status_code == 401
        job = request("POST", "/bench?wait=240", json=CPU_JOB, headers=signed).json()
        assert job["state"] == "passed", job
        assert stat.S_IMODE(leases.stat().st_mode) == 0o777
        owner = compose("exec", "-T", profile, "find", "/var/lib/kernelyard", "-printf", r"%u\n").stdout
        assert set(owner.split()) == {"kernelyard"}

        compose("up", "--wait", "--force-recreate", "--no-build")
        assert request("GET", f"/jobs/{job['id']}", headers=signed).json()["rows"] == job["rows"]
    finally:
        compose("down", "--volumes")
