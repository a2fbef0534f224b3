"""The launches that a call would have made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelyard.schema import KernelFacts
from kernelyard.worker.facts.targets import GpuModel, Usage


@dataclass
class Launches:
    model: GpuModel
    kernels: list[KernelFacts] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    config: str | None = None
    """The autotuner's candidate that is being tried."""
    _faults: dict[BaseException, str] = field(default_factory=dict)

    def clear(self) -> None:
        self.kernels, self.warnings, self._faults = [], [], {}

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def add(self, name: str, usage: Usage, grid: Sequence[int], block: Sequence[int], shared: int) -> None:
        """`shared` is the dynamic part. Raises CannotLaunch where the GPU would refuse."""
        model, threads = self.model, math.prod(block)
        shared += usage.static_shared_bytes
        shortage = model.shortage(usage, threads, shared) if threads else "has a block of no threads"
        problem = shortage or model.grid_problem(list(grid), list(block))
        occupancy, limit = (None, None) if shortage else model.occupancy(usage, threads, shared)
        self._add(
            name=name,
            grid=grid,
            block=block,
            registers=usage.registers,
            local_bytes=usage.local_bytes,
            shared_bytes=shared,
            occupancy=occupancy,
            occupancy_limit=limit,
            problem=problem,
        )
        if problem:
            error = (DoesNotFit if shortage else CannotLaunch)(f"{name} {problem}")
            self.blame(error, str(error))
            raise error

    def add_broken(self, name: str, error: BaseException, problem: str) -> None:
        """A kernel of which nothing else is known."""
        self._add(name=name, problem=problem)
        self.blame(error, f"{name} {problem}")

    def none_fits(self, errors: list[Exception]) -> Exception:
        """Gives the error to raise, from those of all the tuning candidates."""
        if len(errors) > 1:
            first = self.fault(errors[0])
            self.blame(errors[0], f"none of {len(errors)} tuning candidates fits; in the first, {first}")
        return errors[0]

    def blame(self, error: BaseException, detail: str) -> None:
        """Marks an error as a kernel's, which the real GPU would raise too."""
        self._faults[error] = detail

    def fault(self, error: BaseException | None) -> str | None:
        """What is wrong with a kernel, if that is what caused this error."""
        return None if error is None else self._faults.get(error) or self.fault(error.__cause__)

    def _add(self, **facts: Any) -> None:
        kernel = KernelFacts(arch=self.model.arch, config=self.config, **facts)
        for earlier in self.kernels:
            if vars(earlier) | {"launches": 1} == vars(kernel):
                earlier.launches += 1
                return
        self.kernels.append(kernel)


class CannotLaunch(RuntimeError):
    """As the GPU's driver would raise it."""


class DoesNotFit(CannotLaunch):
    """A block needs more than the GPU has. An autotuner passes over such a candidate."""
