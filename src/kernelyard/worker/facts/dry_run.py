"""A worker's part in `compile_for`: it runs a suite's host code as if on one target, and launches nothing."""

import importlib.util
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch

from kernelyard.errors import JobStopped
from kernelyard.schema import Case, ErrorKind, KernelFacts, Row, SuiteInfo
from kernelyard.suites.flags import FLAGS
from kernelyard.suites.suite import Impl, Skip, Suite, call_with
from kernelyard.worker import building
from kernelyard.worker.arguments import as_values
from kernelyard.worker.bench import Bench
from kernelyard.worker.blame import describe
from kernelyard.worker.facts.device import StandIn, pose_as_gpu
from kernelyard.worker.facts.kernel_files import intercept_kernel_files, replace_load_kernels
from kernelyard.worker.facts.launches import DoesNotFit, Launches
from kernelyard.worker.facts.targets import MODELS
from kernelyard.worker.facts.tensors import GPU, NeedsGpu, pose_as_gpu_tensors
from kernelyard.worker.packing import packed

NO_KERNELS = "launches no Triton kernel, and none from load_kernels"
UNFOUND = "finding its kernels needs a GPU"

_dry_run: "DryRun"


def load(send_event: Callable[[Any], None], arch: str, suite: str) -> SuiteInfo:
    """After this the worker is good for nothing else, since libraries ask about the GPU once."""
    global _dry_run
    launches = Launches(MODELS[arch])
    # Under torch.compile, the Triton kernels that the code itself launches are then found as usual.
    os.environ.update(TORCH_COMPILE_DISABLE="1", TORCHDYNAMO_DISABLE="1", TRITON_INTERPRET="0")
    pose_as_gpu(launches.model)
    intercept_kernel_files(launches)
    if importlib.util.find_spec("triton"):
        from kernelyard.worker.facts.triton_kernels import intercept_triton

        intercept_triton(launches)
    pose_as_gpu_tensors(launches.warn)
    try:
        _dry_run = DryRun(_import(suite), launches)
    except JobStopped as stop:
        if not (fault := launches.fault(stop)):
            raise
        # That fails every row. Without its files the suite may yet load, and say what the rows are.
        replace_load_kernels(MagicMock())
        _dry_run = DryRun(_import(suite), launches, fault)
    return _dry_run.suite.info()


def _import(suite: str) -> Suite:
    try:
        return building.load(suite)
    except NeedsGpu as reason:
        raise JobStopped(ErrorKind.SUITE, f"importing the suite needs a GPU: {_placed(reason)}") from None


def compile_row(send_event: Callable[[Any], None], case: Case, impl: str, seed: int) -> Row:
    return _dry_run.row(case, impl, seed)


@dataclass
class DryRun:
    suite: Suite
    launches: Launches
    import_fault: str | None = None
    """Why a file that the suite loads as it is imported does not compile."""

    def row(self, case: Case, impl: str, seed: int) -> Row:
        if self.import_fault:
            return Row(params=case, impl=impl, status="raised", detail=self.import_fault)
        row = Row(params=case, impl=impl, status="ok")
        self.launches.clear()
        kernels: list[KernelFacts] = []
        try:
            with FLAGS.of(impl):
                self._call_each(self.suite.impls[impl], case, seed, kernels)
        except Skip as reason:
            row.status, row.detail = "skipped", str(reason)
        except NeedsGpu as reason:
            row.status, row.detail = "skipped", f"{UNFOUND}: {_placed(reason)}"
        except (Exception, SystemExit) as error:
            if fault := self.launches.fault(error):
                row.status, row.detail = "raised", fault
            elif _may_be_for_want_of_a_gpu(error):
                row.status, row.detail = "skipped", f"{UNFOUND}: {describe(error)}"
            else:
                row.status, row.detail = "raised", describe(error)
        if row.status == "ok" and not kernels:
            row.status, row.detail = "skipped", NO_KERNELS
        row.kernels, row.warnings = kernels or None, self.launches.warnings
        return row

    def _call_each(self, impl: Impl, case: Case, seed: int, kernels: list[KernelFacts]) -> None:
        """Adds to `kernels` what each of its variants launches, even if that then raises."""
        assert self.suite.make_inputs
        variants, _ = Bench(self.suite, case, GPU, None, seed).set_up(impl)
        misfits = []
        for number, variant in enumerate(variants, 1):
            with FLAGS.of(None):
                values = as_values(call_with(self.suite.make_inputs, case, GPU))
            values = packed(impl.prepare, values) if impl.prepare else values
            self.launches.kernels = []  # Those so far had to compile and fit, but are not the call's.
            try:
                variant(*values)
            except Exception as error:
                if len(variants) == 1 or not _does_not_fit(error):
                    raise
                misfits.append(error)
            finally:
                label = {"variant": number if len(variants) > 1 else None}
                kernels += [kernel.model_copy(update=label) for kernel in self.launches.kernels]
        if len(misfits) == len(variants):
            raise self.launches.none_fits(misfits)
        if misfits:
            share = f"{len(misfits)} of the set-up's {len(variants)} callables"
            first = self.launches.fault(misfits[0])
            self.launches.warn(f"a run on the GPU would try {share} that cannot launch: {first}")


def _does_not_fit(error: BaseException) -> bool:
    return isinstance(error, DoesNotFit) or isinstance(error.__cause__, DoesNotFit)


def _may_be_for_want_of_a_gpu(error: BaseException) -> bool:
    """Whether PyTorch, a native library or a stand-in raised it. That need not be the suite's fault."""
    if isinstance(error, AttributeError) and (error.obj is torch._C or isinstance(error.obj, StandIn)):
        return True
    if "not compiled with CUDA" in str(error):
        return True
    frame = traceback.extract_tb(error.__traceback__)[-1]
    stand_ins = (Path(torch.__file__).parent, Path(__file__).with_name("tensors.py"))
    if any(map(Path(frame.filename).is_relative_to, stand_ins)):
        return True
    deliberate = (frame.line or "").startswith("raise ") or isinstance(error, ModuleNotFoundError)
    return isinstance(error, RuntimeError | OSError | ImportError) and not deliberate


def _placed(reason: NeedsGpu) -> str:
    return describe(reason).replace("NeedsGpu: ", "")
