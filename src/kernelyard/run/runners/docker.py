"""Runs each worker in a fresh container, which can reach its source, its caches and its GPU, and no more."""

import os
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import docker
import psutil
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from docker.models.containers import Container
from docker.types import DeviceRequest, LogConfig, Mount

from kernelyard.errors import JobStopped
from kernelyard.gpus import pinning
from kernelyard.run.runners.base import STOP_LIMIT_S, Launch
from kernelyard.schema import Device, ErrorKind
from kernelyard.settings import Settings

STATE_LABEL = "kernelyard.state-dir"
OWNER_LABEL = "kernelyard.owner"
KFD = "/dev/kfd"
# The images' own user. A service that is not root runs its workers as itself.
IMAGE_UID = 10001
# What `requests` raises, when the engine is out of reach, is an OSError.
ENGINE_ERRORS = (DockerException, OSError)
SIGNALLED = 128
ENGINE_LOST = 125  # Released here.


class DockerProcess:
    """A started container. One thread copies its output to the log, and removes it when it ends."""

    def __init__(self, container: Container, output: Iterable[bytes], log: BinaryIO) -> None:
        self.pid: int = container.attrs["State"]["Pid"]
        self.removed = False
        self._container = container
        self._status: int | None = None
        self._out_of_memory = False
        self._follower = threading.Thread(target=self._follow, args=(output, log), daemon=True)
        self._follower.start()

    def poll(self) -> int | None:
        if self._follower.is_alive():
            return None
        if self._status is None:
            raise _fault("the Docker engine stopped answering while the job ran")
        return self._status

    def tidy(self) -> None:
        """Removes a container that the engine was not there to remove when it ended."""
        if not (self.removed or self._follower.is_alive()):
            self.removed = _remove(self._container)

    def stop(self) -> None:
        if self._follower.is_alive():
            with suppress(*ENGINE_ERRORS):  # It may just have ended.
                self._container.kill()
            self._follower.join(STOP_LIMIT_S)

    def out_of_memory(self) -> bool:
        return self._out_of_memory

    def _follow(self, output: Iterable[bytes], log: BinaryIO) -> None:
        with suppress(*ENGINE_ERRORS), log:
            for chunk in output:
                with suppress(OSError):  # On a full disk, keep reading: else the worker blocks.
                    log.write(chunk)
            code = self._container.wait()["StatusCode"]
            self._status = SIGNALLED - code if code > SIGNALLED else code
            self._container.reload()
            self._out_of_memory = self._container.attrs["State"]["OOMKilled"]
        self.removed = _remove(self._container)


class DockerRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._user = f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{IMAGE_UID}:{IMAGE_UID}"
        self._client: docker.DockerClient | None = None
        self._processes: list[DockerProcess] = []
        self._lock = threading.Lock()
        with suppress(JobStopped):  # Each job tries again, and reports it.
            self._engine()

    def start(self, launch: Launch) -> DockerProcess:
        client, image = self._engine(), self._image_id()
        container = None
        try:
            container = client.containers.create(image, **self._options(launch), **_gpu_options(launch.gpus))
            output = container.attach(stream=True)
            container.start()
            container.reload()
            process = DockerProcess(container, output, launch.log.open("ab", buffering=0))
        except ENGINE_ERRORS as error:
            if container:
                _remove(container)
            raise _fault(f"no container of {self._settings.docker_image} could be started", error) from error
        with self._lock:
            self._processes = [process, *(other for other in self._processes if not other.removed)]
        return process

    def check(self) -> None:
        self._image_id()
        for process in self._processes:
            process.tidy()

    def describe(self) -> dict[str, Any]:
        entries = {"runner": "docker", "image": self._settings.docker_image}
        with suppress(JobStopped):
            entries["image_id"] = self._image_id()
        return entries

    def close(self) -> None:
        for process in self._processes:
            process.stop()
        if self._client:
            self._client.close()

    def _engine(self) -> docker.DockerClient:
        with self._lock:
            if self._client is None:
                try:
                    client = docker.from_env()
                    self._remove_orphans(client)
                except ENGINE_ERRORS as error:
                    raise _no_engine(error) from error
                self._client = client
            return self._client

    def _image_id(self) -> str:
        name = self._settings.docker_image
        if name is None:
            raise _fault("the docker runner needs an image: set KERNELYARD_DOCKER_IMAGE")
        try:
            return str(self._engine().images.get(name).id)
        except ImageNotFound:
            raise _fault(
                f"the Docker engine has no image {name}: build it with `make image-rocm` or "
                "`make image-cuda`, or correct KERNELYARD_DOCKER_IMAGE"
            ) from None
        except APIError as error:
            raise _fault(f"the Docker engine cannot look up the image {name}", error) from error
        except ENGINE_ERRORS as error:
            raise _no_engine(error) from error

    def _remove_orphans(self, client: docker.DockerClient) -> None:
        """Those that a killed service left. A live one, or a local run, may share the state directory."""
        ours: dict[str, Any] = {"label": f"{STATE_LABEL}={self._settings.state_dir}"}
        for container in client.containers.list(all=True, filters=ours, ignore_removed=True):
            owner = container.labels[OWNER_LABEL]
            if _identity(int(owner.split()[0])) != owner:
                _remove(container)

    def _options(self, launch: Launch) -> dict[str, Any]:
        settings = self._settings
        memory = settings.memory_limit_mib << 20
        return {
            "entrypoint": [launch.python or "python", "-P", "-m", "kernelyard.worker", launch.address],
            "working_dir": str(launch.cwd),
            "environment": {
                "HOME": "/tmp",
                "PYTHONUNBUFFERED": "1",
                "USER": "kernelyard",  # PyTorch asks for a name, and the uid may have none in the image.
                **launch.env,
                **_visibility(launch.gpus),
            },
            "user": self._user,
            "mounts": self._mounts(launch),
            "read_only": True,
            "tmpfs": {"/tmp": "exec,mode=1777"},
            "shm_size": "1g",
            "network_mode": settings.docker_network if launch.building else "none",
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": settings.docker_pids_limit,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "init": True,
            "healthcheck": {"test": ["NONE"]},
            "log_config": LogConfig(type="none"),
            "labels": {STATE_LABEL: str(settings.state_dir), OWNER_LABEL: _identity(os.getpid())},
        }

    def _mounts(self, launch: Launch) -> list[Mount]:
        """Not the job's whole directory: code put in the other version's tree would run with its caches."""
        writable = {launch.cwd, Path(launch.address).parent, *launch.writable}
        folders = sorted({*writable, *launch.readable})
        return [self._share(path, read_only=path not in writable) for path in folders]

    def _share(self, directory: Path, read_only: bool) -> Mount:
        if self._settings.state_dir.resolve().is_relative_to(directory.resolve()):
            raise _fault(f"the state directory, with the token, is inside {directory}, which jobs can read")
        directory.mkdir(parents=True, exist_ok=True)
        if os.getuid() == 0 and not read_only:
            # It follows no link inside. It may miss a file that another job deletes, which does no harm.
            subprocess.run(["chown", "-Rf", "--from=0", self._user, directory.resolve()], check=False)
        return Mount(str(directory), str(directory), type="bind", read_only=read_only)


def _gpu_options(gpus: list[Device]) -> dict[str, Any]:
    if uuids := [gpu.uuid for gpu in gpus if gpu.vendor == "cuda"]:
        return {"device_requests": [DeviceRequest(device_ids=uuids, capabilities=[["gpu"]])]}
    if render_nodes := [gpu.render_node for gpu in gpus if gpu.render_node]:
        nodes = [KFD, *render_nodes]
        return {"devices": nodes, "group_add": sorted({str(Path(node).stat().st_gid) for node in nodes})}
    return {}


def _visibility(gpus: list[Device]) -> dict[str, str]:
    # AMD GPUs that go by their numbers are counted afresh in a container that has no others.
    places = {gpu.uuid: str(place) for place, gpu in enumerate(sorted(gpus, key=_number))}
    inside = [
        gpu.model_copy(update={"uuid": places[gpu.uuid]}) if gpu.uuid.isdecimal() else gpu for gpu in gpus
    ]
    # Base images ask for every GPU, which an engine grants if NVIDIA's runtime is its default.
    nvidia = ",".join(gpu.uuid for gpu in gpus if gpu.vendor == "cuda")
    return (pinning(*inside) if inside else pinning(None)) | {"NVIDIA_VISIBLE_DEVICES": nvidia or "void"}


def _number(gpu: Device) -> int:
    return int(gpu.uuid) if gpu.uuid.isdecimal() else gpu.index


def _identity(pid: int) -> str | None:
    """Tells a live process from a later one with the same id. Time since boot survives a change of clock."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{pid} {process.create_time() - psutil.boot_time():.2f}"
    return None


def _remove(container: Container) -> bool:
    with suppress(*ENGINE_ERRORS):  # If the engine is down, a later check or start-up removes it.
        with suppress(NotFound):
            container.remove(force=True, v=True)
        return True
    return False


def _no_engine(error: Exception) -> JobStopped:
    return _fault("the Docker engine does not answer (is it running, and is DOCKER_HOST right?)", error)


def _fault(message: str, cause: Exception | None = None) -> JobStopped:
    detail = f": {getattr(cause, 'explanation', None) or cause}" if cause else ""
    return JobStopped(ErrorKind.SERVICE, message + detail)
