"""Settings that only a service or a cluster's node has."""

import socket
from pathlib import Path
from typing import Any, Self

from pydantic import Field, ValidationError

from kernelyard.errors import Refused
from kernelyard.run.fitness import MIN_FREE_MIB
from kernelyard.settings import Settings

MIB = 1 << 20


class ServiceSettings(Settings):
    node_name: str = Field(default_factory=socket.gethostname, min_length=1)
    """This machine's name in replies. In a cluster, a name that is taken gets a number."""
    max_body_mib: int = Field(default=20, ge=1)
    """The size of a request, inline files included."""
    max_queued: int = Field(default=20_000, ge=1)
    """How many jobs may be unfinished at once."""
    max_attempts: int = Field(default=3, ge=1)
    """A job ends as an error once the service, or its node, has died under it this many times."""
    jobs_per_device: int = Field(default=3, ge=1)
    """Jobs of one priority that are started for each device: one runs while the others build."""
    drain_s: float = Field(default=5, ge=0)
    """After SIGTERM, how long running jobs get to finish before they are put back in the queue."""
    min_free_mib: int = Field(default=MIN_FREE_MIB, ge=0)
    """With less free disk, a service takes no job and a node is set aside, so that running jobs can end."""
    repair_wait_s: float = Field(default=30, ge=0)
    """How long a job waits when every node that could run it is set aside. Then it ends as an error."""
    log_budget_mib: int = Field(default=2048, ge=0)
    """The disk that jobs' logs may take."""
    file_budget_mib: int = Field(default=4096, ge=0)
    """The disk that the files which jobs keep may take."""
    source_budget_mib: int = Field(default=4096, ge=0)
    """The disk that uploads may take."""
    cache_budget_mib: int = Field(default=20_480, ge=0)
    """The disk that builds may take."""
    prune_every_s: float = Field(default=300, gt=0)
    """How often the budgets are applied."""
    cluster: bool = False
    """Let other machines join as nodes."""
    cluster_address: str = "127.0.0.1:8786"
    """Where the service listens for nodes."""
    certificate: Path | None = None
    """The cluster's key and certificate, for mutual TLS. Required off loopback."""
    local_node: bool = True
    """In a cluster: whether the service's own machine runs jobs too."""
    node_port: int = Field(default=0, ge=0, lt=1 << 16)
    """Where a node listens for the service. Any free port if 0."""
    forget_node_s: float = Field(default=86_400, ge=0)
    """How long jobs are still accepted for the devices of a node that has gone."""

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problems = (f"KERNELYARD_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise Refused("; ".join(problems)) from None

    @property
    def uploads(self) -> Path:
        return self.state_dir / "sources"

    @property
    def incoming(self) -> Path:
        """Uploads that are still arriving."""
        return self.state_dir / "incoming"

    @property
    def logs(self) -> Path:
        return self.state_dir / "logs"

    @property
    def files(self) -> Path:
        return self.state_dir / "files"

    @property
    def attempts(self) -> Path:
        return self.state_dir / "attempts"

    @property
    def folders(self) -> tuple[Path, ...]:
        """Those without which no job can be taken or run."""
        return self.logs, self.files, self.uploads, self.incoming

    def files_of(self, job_id: str) -> Path:
        return self.files / job_id

    def log(self, job_id: str) -> Path:
        return self.logs / f"{job_id}.log"
