"""What Kernelyard asks of a vendor's management library. Asking never opens a GPU context."""

from dataclasses import dataclass
from typing import Protocol

from kernelyard.errors import DeviceError as DeviceError  # Released here.
from kernelyard.schema import Device


@dataclass(frozen=True)
class Usage:
    """Each sign is None where the driver does not give it."""

    utilization: int | None
    """In percent."""
    memory_mib: int | None
    """In use, less what the driver reserves and what a display holds."""
    processes: dict[int, int | None] | None
    """Each compute process's id, as the driver numbers it, and its memory in MiB."""

    @property
    def unlisted_mib(self) -> int:
        """Memory in use that no listed process accounts for."""
        return (self.memory_mib or 0) - sum(mib or 0 for mib in (self.processes or {}).values())


@dataclass(frozen=True)
class Clocks:
    core_mhz: int | None
    memory_mhz: int | None
    throttled: tuple[str, ...]
    """What is holding the clocks down, such as "power cap"."""


class Vendor(Protocol):
    def devices(self) -> list[Device]:
        """The GPUs that the operator's visibility variables allow. Empty without a driver.

        Raises DeviceError if there are GPUs, but they cannot be used.
        """

    def usage(self, device: Device) -> Usage:
        """Raises DeviceError."""

    def clocks(self, device: Device) -> Clocks:
        """Raises DeviceError."""
