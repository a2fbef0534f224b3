"""What the engine asks of a task. The tasks themselves are in `kernelyard.tasks`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from kernelyard.run.events import Emit
from kernelyard.run.group import WorkerGroup
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Device, Error, Request


@dataclass
class Task(ABC):
    """One is made for each job."""

    request: Request
    timed: ClassVar[bool] = False
    """Its workers are readied for timing, and its GPU has its peaks measured first."""
    watched: ClassVar[bool] = False
    """Its GPU is watched for neighbours."""
    leased: ClassVar[bool] = True
    """It needs a device to itself. Otherwise it waits for none, and its workers see no GPU."""
    runs_suite: ClassVar[bool] = False
    """A request's field selects it, yet it works on the request's suite, and on its baseline too."""

    @property
    def selector(self) -> str:
        """The devices that it may be built for and placed on."""
        return self.request.device if self.leased else "cpu"

    def validate(self, device: Device) -> None:  # noqa: B027
        """Raises Refused, before the job is queued."""

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        """Everything that needs no GPU. Each version gets a worker."""
        return [builder.build("source", self.request.source)]

    @abstractmethod
    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        """Runs under the lease, if it takes one. Gives the reason why the job fails, if it does."""

    def _perform(self, workers: WorkerGroup, op: str, **args: Any) -> Any:
        """Has the source's worker do the task's main work. A subclass may put a tool around it."""
        return workers.ask(workers.versions[0], op, **args)
