"""What each GPU has been measured to reach, kept by device and driver."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from kernelyard.schema import Device, DeviceStatus, Request, Row
from kernelyard.timing.rates import BANDWIDTH
from kernelyard.timing.rates import peak_share as peak_share  # Released here.

PROBES = Request(suite="peak", modes=["cold"], timeout_s=600, seed=0)
RETRY_S = 3600

_FIGURES = TypeAdapter(dict[str, float])


class Peaks:
    def __init__(self, cache_dir: Path) -> None:
        self._directory = cache_dir / "peaks"
        self._retry_at: dict[str, float] = {}

    def recall(self, device: Device) -> dict[str, float]:
        """Read each time, since another process on this machine may have measured them."""
        with suppress(OSError, ValueError):
            return _FIGURES.validate_json(self._path(device).read_bytes())
        return {}

    def added_to(self, statuses: list[DeviceStatus]) -> list[DeviceStatus]:
        return [status.model_copy(update={"peaks": self.recall(status)}) for status in statuses]

    def wanted(self, device: Device) -> bool:
        due = time.monotonic() >= self._retry_at.get(device.uuid, 0)
        return device.vendor != "cpu" and due and not self.recall(device)

    def give_up(self, device: Device) -> None:
        """For a while, so that a machine with no compiler does not try before every job."""
        self._retry_at[device.uuid] = time.monotonic() + RETRY_S

    def keep(self, device: Device, rows: list[Row]) -> None:
        figures = {}
        for row in rows:
            probe, timing = str(row.params["probe"]), row.timings.get("cold")
            if timing and timing.tflops:
                figures[probe] = round(timing.tflops, 1)
            elif timing and timing.gbps and probe == "bandwidth":
                figures[BANDWIDTH] = round(timing.gbps, 1)
            elif timing and probe == "launch":
                figures["launch_us"] = round(timing.median_us, 2)
        if not figures:
            self.give_up(device)
        self._directory.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as draft:
            draft.write(_FIGURES.dump_json(figures))
        Path(draft.name).replace(self._path(device))

    def _path(self, device: Device) -> Path:
        return self._directory / f"{device.uuid}-{device.driver}.json"
