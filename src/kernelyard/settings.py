"""Settings of a client or a node. Each is also the variable KERNELYARD_<NAME>."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from kernelyard.errors import Refused


def _user_dir(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "kernelyard"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KERNELYARD_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    server: str | None = None
    """The service's URL. Without it, the CLI runs jobs on this machine."""
    token: str | None = Field(default=None, repr=False)
    """The service's bearer token."""
    retry_s: float = Field(default=120, ge=0)
    """How long a client keeps trying a service that has stopped answering."""
    state_dir: Path = Field(default_factory=lambda: _user_dir("XDG_STATE_HOME", ".local/state"))
    """The service's store, logs, uploads and token."""
    cache_dir: Path = Field(default_factory=lambda: _user_dir("XDG_CACHE_HOME", ".cache"))
    """Builds. Safe to delete."""
    work_dir: Path = Field(default_factory=lambda: Path(tempfile.gettempdir()))
    """Where running jobs get their directories. Keep it short: they hold sockets."""
    lease_dir: Path = Path("/tmp/kernelyard-leases")
    """The GPU locks. It ignores TMPDIR, because everyone on the host must use the same one."""
    idle_utilization: int = Field(default=5, ge=0, le=100)
    """A GPU above this utilisation, in percent, is busy."""
    idle_memory_mib: int = Field(default=256, ge=0)
    """A GPU with more memory in use, a display's aside, is busy."""
    max_wait_s: float = Field(default=3600, gt=0)
    """How long a job waits for an idle GPU before it gives up."""
    git_schemes: Annotated[list[str], NoDecode] = ["https", "ssh"]
    """What a source's git URL and its submodules may use, with commas between. `file` is a local path."""
    pass_env: Annotated[list[str], NoDecode] = []
    """Variables that every job gets, even if they are secrets or it runs in a container. Commas between."""
    withhold_env: Annotated[list[str], NoDecode] = []
    """Variables that no job gets, even if they do not look secret. Commas between."""
    memory_limit_mib: int = Field(default=65_536, gt=0)
    """The host memory that a worker, with all that it starts, may use."""
    log_limit_mib: int = Field(default=64, gt=0)
    """A job that prints more is ended."""
    runner: Literal["process", "docker"] = "process"
    """Where workers run."""
    docker_image: str | None = None
    """The docker runner's image, such as kernelyard:rocm. It is never pulled."""
    docker_network: str = "bridge"
    """The network of a container that builds. One that measures has none."""
    docker_shared_cache: bool = False
    """Let all containers share one cache, as processes do. One job could then plant code in another."""
    docker_pids_limit: int = Field(default=4096, gt=0)
    """The most processes and threads in a container."""

    @field_validator("git_schemes", "pass_env", "withhold_env", mode="before")
    @classmethod
    def _listed(cls, names: object) -> object:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("state_dir", "cache_dir", "work_dir", "lease_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()  # Workers run in another directory.

    @property
    def token_file(self) -> Path:
        """Where a service that is given no token keeps the one that it makes."""
        return self.state_dir / "token"

    def kept_token(self) -> str:
        return self.token_file.read_text(encoding="utf-8-sig", errors="replace")


def require_writable(directory: Path, name: str) -> None:
    """Makes the directory of the setting `<name>_dir` if need be. Raises Refused if it takes no file."""
    make_writable_dir(directory, f"the {name} directory {directory} (KERNELYARD_{name.upper()}_DIR)")


def make_writable_dir(directory: Path, place: str) -> None:
    """`place` is what the refusal calls it."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise Refused(f"cannot write in {place}: {error.strerror}") from None
