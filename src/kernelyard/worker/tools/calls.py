"""Bare calls of a suite's rows, for a tool to watch. Our own checks would only add to its report."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from kernelyard.schema import Case
from kernelyard.suites.flags import FLAGS
from kernelyard.suites.suite import call_with
from kernelyard.worker import building
from kernelyard.worker.arguments import as_values
from kernelyard.worker.bench import Bench
from kernelyard.worker.blame import describe
from kernelyard.worker.checks.tensors import synchronize
from kernelyard.worker.packing import packed
from kernelyard.worker.protocol import Choices
from kernelyard.worker.tools.profiling import RANGE
from kernelyard.worker.tuning import Tuning


class BareBench(Bench):
    def call_in_range(self, name: str, choices: Choices) -> None:
        """Warms it up as it was tuned for timing, and then calls it in the range that a profiler selects."""
        impl = self.suite.impls[name]
        variants, _ = self.set_up(impl)
        checker, arguments = self._checker(impl, variants[0])
        tuning = Tuning(variants, self._method(impl, variants, checker, arguments, 0, capture=False))
        tuning.choices()
        tuning.take(choices)
        arguments.restore()
        tuning.function(*arguments.for_call)
        arguments.restore()
        synchronize(self.device)
        # A pushed range would leave out other threads' launches, such as those of a backward pass.
        opened = torch.cuda.nvtx.range_start(RANGE)
        tuning.function(*arguments.for_call)
        synchronize(self.device)
        torch.cuda.nvtx.range_end(opened)

    def call_each_variant(self, name: str) -> None:
        """On new arguments that nothing has copied or filled, so that what is unwritten stays so."""
        impl = self.suite.impls[name]
        assert self.suite.make_inputs
        if "torch._dynamo" in sys.modules:  # Else earlier cases would change what this one compiles to.
            torch.compiler.reset()
        for function in self.set_up(impl)[0]:
            with FLAGS.of(None):
                values = as_values(call_with(self.suite.make_inputs, self.case, self.device))
            # Held until its kernels have ended, since with no cache a freed tensor is gone at once.
            given = packed(impl.prepare, values) if impl.prepare else values
            _result = function(*given)
            synchronize(self.device)


def call_in_range(
    _: object, suite: str, case: Case, impl: str, device: str, seed: int, choices: dict[str, Any]
) -> None:
    bench = BareBench(building.load(suite), case, torch.device(device), None, seed)
    with FLAGS.of(impl):
        bench.call_in_range(impl, Choices.model_validate(choices))


def call_rows(
    report: Callable[[str | None], object], suite: str, rows: list[tuple[Case, str]], device: str, seed: int
) -> None:
    """Reports what each row raised, if anything. Stops there, or when `report` gives back findings."""
    synchronize(torch.device(device))  # The tool joins in when the GPU is opened.
    loaded = building.load(suite)
    for case, impl in rows:
        try:
            with FLAGS.of(impl):
                BareBench(loaded, case, torch.device(device), None, seed).call_each_variant(impl)
        except (Exception, SystemExit) as error:
            report(describe(error))
            return
        if report(None):
            return
