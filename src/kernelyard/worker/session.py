"""The requests that a worker answers. Each public method is one."""

import gc
import platform
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from kernelyard.builder.project import Project, build_project
from kernelyard.errors import JobStopped
from kernelyard.schema import Case, Device, ErrorKind, Mode, Source, SuiteInfo
from kernelyard.suites.flags import FLAGS
from kernelyard.suites.suite import Skip, Suite
from kernelyard.timing.samples import Turn
from kernelyard.worker import building
from kernelyard.worker.bench import Bench
from kernelyard.worker.blame import describe
from kernelyard.worker.capture import Capturer, synchronize
from kernelyard.worker.checks.reference import SuiteFailed
from kernelyard.worker.gpu import Gpu, open_gpu
from kernelyard.worker.persistence import lines_can_persist, persisting_share, restore_persisting_share
from kernelyard.worker.protocol import CallFacts, Choices, Listing, Prepared, RowFailed, Uncapturable, Work


class Session:
    _suite: Suite
    _bench: Bench
    _device = torch.device("cpu")
    _arch = ""
    _gpu: Gpu | None = None
    _capturer: Capturer | None = None
    _paired = False

    def build_project(self, source: dict[str, Any], digest: str) -> Project | None:
        return build_project(Path.cwd(), Source.model_validate(source), digest)

    def build(self, suite: str, impls: list[str] | None) -> dict[str, Any]:
        return building.build_for_gpu(suite, impls)

    def open(self, device: dict[str, Any], timed: bool, paired: bool = False) -> None:
        """A `paired` worker takes turns on the device with that of another version."""
        leased, self._paired = Device.model_validate(device), paired
        if leased.vendor != "cpu":
            open_gpu(leased)
            self._device = torch.device("cuda", 0)
            self._gpu = Gpu(leased) if timed else None
            self._arch, self._capturer = leased.arch, self._gpu or Capturer()
            if lines_can_persist():
                FLAGS.accessors["persisting_l2"] = (persisting_share, restore_persisting_share)
        elif timed:
            # On a busy machine, threads wait whole time slices for each other: 30 µs then reads as 15 ms.
            torch.set_num_threads(1)

    def load(self, suite: str) -> SuiteInfo:
        self._suite = building.load(suite)
        return self._suite.info()

    def describe(self) -> dict[str, Any]:
        facts = {
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "triton": getattr(sys.modules.get("triton"), "__version__", None),
            "runtime": torch.version.hip or torch.version.cuda,
            "threads": torch.get_num_threads() if self._device.type == "cpu" else None,
        }
        return {name: fact for name, fact in facts.items() if fact}

    def begin(self, case: Case, seed: int) -> None:
        previous = weakref.ref(self._bench) if hasattr(self, "_bench") else None
        self._bench = Bench(self._suite, case, self._device, self._gpu, seed)
        if previous and previous():
            # A failed row's traceback holds it. Its graphs must not be destroyed during a later capture.
            gc.collect()
        if "torch._dynamo" in sys.modules:
            # Else earlier cases' shapes would make this one's code dynamic, or use up its recompilations.
            torch.compiler.reset()
        if self._gpu:
            self._gpu.make_room()

    def prepare(self, impl: str, modes: list[Mode], capture: bool, time_wrong: bool = False) -> Prepared:
        with self._row(impl):
            return self._bench.prepare(impl, modes, capture, time_wrong)

    def choices(self, impl: str) -> Choices:
        with self._row(impl):
            return self._bench.choices(impl)

    def adopt(self, impl: str, choices: dict[str, Any]) -> bool:
        with self._row(impl):
            return self._bench.adopt(impl, Choices.model_validate(choices))

    def sustain(self, impl: str, mode: Mode, seconds: float) -> None:
        with self._row(impl):
            self._bench.timers[impl, mode].sustain(seconds)

    def sample(self, impl: str, mode: Mode) -> Turn:
        with self._row(impl):
            return self._bench.timers[impl, mode].turn()

    def work(self, impl: str, mode: Mode) -> Work:
        with self._row(impl):
            return self._bench.work(impl, mode)

    def check(self, impl: str, mode: Mode) -> None:
        with self._row(impl):
            self._bench.timers[impl, mode].check()

    def facts(self, impl: str, capture: bool) -> CallFacts:
        with self._aside(impl, "facts"):
            return self._bench.facts(impl, self._capturer if capture else None, self._arch)
        return CallFacts()

    def listings(self, impl: str, names: list[str]) -> dict[str, Listing]:
        with self._aside(impl, "machine code"):
            return self._bench.observers[impl].listings(names)
        return {}

    def calibrate(self) -> float | None:
        self._take_over()
        return self._gpu.launch_floor_us() if self._gpu else None

    def _take_over(self) -> None:
        """Else a time would depend on whether the other worker, or this one, had the last turn."""
        if self._gpu and self._paired:
            self._gpu.pin_launch_state(streams=4)  # On an H100, 8 launches were enough.

    @contextmanager
    def _aside(self, impl: str, what: str) -> Iterator[None]:
        """For what a row can do without."""
        try:
            with self._row(impl):
                yield
        except RowFailed as failure:
            print(f"cannot read the {what} of {impl}: {failure}", file=sys.stderr, flush=True)

    @contextmanager
    def _row(self, impl: str) -> Iterator[None]:
        """Confines a failure to its row, unless it has taken the GPU's context with it."""
        try:
            self._take_over()
            with FLAGS.of(impl):
                yield
        except (RowFailed, Uncapturable):
            raise
        except Skip as reason:
            raise RowFailed("skipped", str(reason)) from reason
        except (Exception, SystemExit) as error:
            cause = error.__cause__ if isinstance(error, SuiteFailed) else None
            place = f"{error}: " if cause else ""
            detail = place + describe(cause or error)
            self._require_context(place)
            raise RowFailed("raised", detail) from None

    def _require_context(self, place: str) -> None:
        if self._device.type != "cpu":
            try:
                synchronize()
            except RuntimeError as error:
                raise JobStopped(ErrorKind.CRASH, place + str(error).partition("\n")[0]) from error
