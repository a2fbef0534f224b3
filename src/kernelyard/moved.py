"""Keeps the module paths and class names of release 0.1.0 importable."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

_FOLDERS = {
    "storage": ["database", "history", "logs", "pruning", "store"],
    "scheduling": ["endings", "metrics", "nodes", "queue", "scheduler"],
    "access": ["token"],
}
MODULES = {
    **{f"_service.{n}": f"_service.{folder}.{n}" for folder, names in _FOLDERS.items() for n in names},
    "_service.board": "_service.scheduling.placement",
    "_service.api.access": "_service.access.http",
    ".builder.errors": ".errors",
    **{f".run.{name}": ".released.engine" for name in ("control", "job", "probes", "stages")},
    ".run.crew": ".run.group",
    ".run.measure": ".tasks.suite.measurement",
    ".run.node": ".node",
    ".run.rounds": ".tasks.suite.case_run",
    ".run.side": ".run.workers",
    ".run.verdict": ".tasks.suite.verdict",
    ".run.validation": ".tasks",
    ".run.runners.keeper": ".run.runners.supervisor",
    ".run.series": ".timing.samples",
    ".run.stats": ".timing.intervals",
    ".worker.eager_timers": ".worker.timers.eager",
    ".worker.graph_timer": ".worker.timers.graph",
    ".worker.checking": ".worker.checks.checker",
    ".worker.compare": ".worker.checks.compare",
}
NAMES = {"Board": "Placement", "Flight": "ActiveJob", "Series": "Samples", "keep": "supervise"}
NAMES |= {"Attempt": "CaseRun", "Crew": "WorkerGroup", "Side": "CodeVersion", "take_cookie": "end_cookie"}
# These did not go where the rest of their module went.
APART = {
    "_service.api.access": {"give_cookie": "_service.access.http:give_owners_cookie"},
    ".run.control": {"UPDATE_S": ".node:UPDATE_S"},
    ".run.probes": {"REQUEST": ".run.peaks:PROBES"},
    ".run.rounds": {name: f".released.suites:{name}" for name in ("Column", "NeedsProfiler")},
    ".run.stages": {"SHARED": ".run.engine:SHARED"},
    ".run.verdict": {"judge": ".released.suites:judge"},
    ".run.runners.keeper": {"PR_SET_CHILD_SUBREAPER": ".run.runners.descendants:PR_SET_CHILD_SUBREAPER"},
    ".run.side": {"BaselineBroken": ".tasks.suite.verdict:BaselineBroken"},
    ".worker.checking": {
        "BITS": ".worker.checks.tensors:INTEGERS",
        "ReferenceFailed": ".worker.checks.reference:SuiteFailed",
        "any_unwritten": ".worker.checks.tensors:any_unwritten",
    },
    ".worker.compare": {"real": ".worker.checks.tensors:plain"},
}


class _Forwarder(Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        ours = name.startswith("kernelyard") and name.removeprefix("kernelyard") in MODULES
        return ModuleSpec(name, self) if ours else None

    def exec_module(self, module: ModuleType) -> None:
        was = module.__name__.removeprefix("kernelyard")
        today = vars(import_module("kernelyard" + MODULES[was]))
        vars(module).update({name: value for name, value in today.items() if not name.startswith("__")})
        vars(module).update({old: today[new] for old, new in NAMES.items() if new in today})
        for old, new in APART.get(was, {}).items():
            setattr(module, old, resolve_name(f"kernelyard{new}"))


sys.meta_path.append(_Forwarder())
