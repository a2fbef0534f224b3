"""The steps of `kernelyard doctor --check`. Each gives the facts that it found, or raises StepFailed.

From pinning on, each is an ordinary job, so it goes through the runner and the lease as users' jobs will.
"""

import stat
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kernelyard.builder.installed_torch import torch_build
from kernelyard.cli.running import LOG_LINES
from kernelyard.errors import BuildError, DeviceError, Refused
from kernelyard.gpus import kfd, match, pinning
from kernelyard.gpus.drivers import Driver, find_drivers
from kernelyard.node import Node
from kernelyard.report.wording import row_name
from kernelyard.schema import Device, ErrorKind, Job, Kind, Request, Source, State
from kernelyard.settings import Settings, require_writable

MAX_WAIT_S = 10
ONE_ROW = {"impls": ["kernelyard"], "params": {"hidden": [4096], "batch": [16]}}
OPEN_DEVICE = """\
import sys, torch
from kernelyard.schema import Device
from kernelyard.worker.gpu import open_gpu

leased = Device.model_validate_json(sys.argv[1])
if leased.vendor != "cpu":
    open_gpu(leased)
    print(torch.cuda.get_device_properties(0))
print(f"PyTorch {torch.__version__} sees {torch.cuda.device_count()} GPU(s)")
"""

INSTALL_DRIVER = (
    "Install the vendor's driver, so that nvidia-smi or rocminfo lists the GPU. Give a container "
    "`--gpus all`, or `--device /dev/kfd --device /dev/dri`. With no GPU, check --device cpu."
)
FREE_THE_GPU = "End what is using the GPU, or choose another with --device."
REPORT_IT = "This is probably a fault in Kernelyard. Please report it, with all of this output."


class StepFailed(Exception):
    def __init__(self, facts: list[str], advice: str) -> None:
        self.facts, self.advice = facts, advice


class Checkup(ExitStack):
    _node: Node
    _device: Device

    def __init__(self, settings: Settings, selector: str) -> None:
        super().__init__()
        self._settings = settings.model_copy(update={"max_wait_s": MAX_WAIT_S})
        self._selector = selector
        self._drivers: list[Driver] = []

    def steps(self) -> list[tuple[str, Callable[[], list[str]]]]:
        steps = {
            "driver": self._driver,
            "permissions": self._permissions,
            "inventory": self._inventory,
            "pinning": self._pinning,
            "compiler": self._compiler,
            "launch": self._launch,
            "graph capture": self._graph_capture,
            "timed row": self._timed_row,
        }
        needless = ("driver", "compiler", "graph capture") if self._cpu_wanted else ()
        return [(name, step) for name, step in steps.items() if name not in needless]

    @property
    def _cpu_wanted(self) -> bool:
        return self._selector.strip().lower() == "cpu"

    def _driver(self) -> list[str]:
        try:
            self._drivers = find_drivers()
        except DeviceError as error:
            raise StepFailed([str(error)], "See what nvidia-smi says. After an upgrade, reboot.") from error
        if not self._drivers:
            raise StepFailed(
                [f"NVIDIA's is not loaded, and AMD's has no GPU at {kfd.DEVICE}"], INSTALL_DRIVER
            )
        return [fact for driver in self._drivers for fact in driver.facts]

    def _permissions(self) -> list[str]:
        facts = [_describe_file(file) for driver in self._drivers for file in driver.files]
        if self._drivers and not any(all(map(kfd.can_open, driver.files)) for driver in self._drivers):
            advice = "Join the files' group, as in `sudo usermod -aG render,video $USER`, and log in again."
            raise StepFailed(facts, f"{advice} Start a container with --group-add and the group's number.")
        for name in ("cache", "work"):
            directory = getattr(self._settings, f"{name}_dir")
            try:
                require_writable(directory, name)
            except Refused as refusal:
                raise StepFailed([*facts, str(refusal)], "Make it writable, or name another.") from refusal
            facts.append(f"the {name} directory {directory} is writable")
        return facts

    def _inventory(self) -> list[str]:
        try:
            self._node = self.enter_context(Node(self._settings))
            devices = match(self._selector, self._node.devices)
        except Refused as refusal:
            raise StepFailed([str(refusal)], "Correct that, and run this again.") from refusal
        statuses = self._node.statuses()
        facts = [f"{each.name}: {each.arch}, {each.uuid}; {each.reason}" for each in statuses]
        idle = {status.uuid for status in statuses if status.idle}
        self._device = max(devices, key=lambda device: device.uuid in idle)
        if self._device.vendor == "cpu" and not self._cpu_wanted:
            raise StepFailed(
                facts, "Every GPU is hidden. Correct or unset the _VISIBLE_DEVICES variables above."
            )
        if self._settings.runner == "process":  # A container has its own PyTorch.
            self._require_torch(facts)
        return facts

    def _require_torch(self, facts: list[str]) -> None:
        try:
            version, backend = torch_build()
        except BuildError as error:
            raise StepFailed([*facts, str(error)], "Install it, and run this again.") from error
        if (vendor := self._device.vendor) not in (backend, "cpu"):
            fault = f"PyTorch {version} was built without {vendor}"
            raise StepFailed([*facts, fault], f"Install a build of PyTorch for {vendor}.")

    def _pinning(self) -> list[str]:
        variables = " ".join(f"{name}={value}" for name, value in pinning(self._device).items())
        advice = (
            f"If `{variables} rocminfo` or `nvidia-smi -L` shows the GPU, but `import torch` under the same "
            f"variable cannot use it, install a PyTorch that suits the driver. Otherwise: {REPORT_IT}"
        )
        output = self._command(["-c", OPEN_DEVICE, self._device.model_dump_json()], self._device.uuid, advice)
        return [variables, *output]

    def _compiler(self) -> list[str]:
        arch = self._device.arch
        advice = f"Install the vendor's toolkit, in a release that knows {arch}, and g++."
        output = self._command(["-m", "kernelyard", "build", "--arch", arch], "cpu", advice)
        return [f"{arch}: {output[-1]}"]

    def _launch(self) -> list[str]:
        advice = (
            f"If the toolkit's major version is not PyTorch's, install one that is. Otherwise: {REPORT_IT}"
        )
        job, _ = self._run("test", advice, device=self._device.uuid, **ONE_ROW)
        return [f"{row_name(row)} agrees with its reference" for row in job.rows]

    def _graph_capture(self) -> list[str]:
        # With allow_busy, the GPU's peaks are left to the next step.
        job, output = self._run(
            "bench", REPORT_IT, device=self._device.uuid, modes=["hot"], allow_busy=True, **ONE_ROW
        )
        [row] = job.rows
        if row.timings["hot"].timer != "graph":
            raise StepFailed([*row.warnings, *output, "the kernel was not captured"], REPORT_IT)
        return ["a graph of the kernel replays to the right result"]

    def _timed_row(self) -> list[str]:
        job, output = self._run("bench", REPORT_IT, device=self._device.uuid, **ONE_ROW)
        [row] = job.rows
        times = ", ".join(f"{mode} {timing.median_us:.2f} us" for mode, timing in row.timings.items())
        facts = [f"{row_name(row)}: {times}", _pairs(job.environment)]
        if job.device and job.device.vendor != "cpu":
            if not job.device.peaks:
                raise StepFailed([*facts, *output, "the GPU's peaks could not be measured"], REPORT_IT)
            facts.append(f"peaks: {_pairs(job.device.peaks)}")
        return facts + [f"warning: {warning}" for warning in job.warnings + row.warnings]

    def _command(self, arguments: list[str], device: str, advice: str) -> list[str]:
        source = Source(files={"README": "A command needs a source to run in."})
        _, output = self._run("test", advice, device=device, source=source, command=["python", *arguments])
        return [line for line in output if not line.startswith("[kernelyard]")]

    def _run(self, kind: Kind, advice: str, **fields: Any) -> tuple[Job, list[str]]:
        """A job that has passed, and the end of its log."""
        with tempfile.TemporaryDirectory() as directory:
            log = Path(directory, "log")
            job = Job(kind=kind, request=Request(**fields))
            job = self._node.run(job, log=log, uploads=Path(directory), cancel=threading.Event())
            output = log.read_text("utf-8", errors="replace").splitlines()[-LOG_LINES:]
        if job.state is not State.PASSED:
            rows = [f"{row_name(row)} is {row.status}: {row.detail}" for row in job.rows if row.detail]
            busy = job.error and job.error.kind == ErrorKind.BUSY
            raise StepFailed([*output, *rows, _pairs(job.environment)], FREE_THE_GPU if busy else advice)
        return job, output


def _describe_file(file: Path) -> str:
    status = file.stat()
    access = "can" if kfd.can_open(file) else "cannot"
    return f"this user {access} open {file} ({stat.filemode(status.st_mode)}, group {status.st_gid})"


def _pairs(facts: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in facts.items())
