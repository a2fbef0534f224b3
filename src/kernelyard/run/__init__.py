"""The engine: fetch, build, lease, execute. It knows no task, and imports no torch."""

import pkgutil
from typing import Any

# Released here. They know the tasks, so they live above the engine.
_MOVED = {"Node": "kernelyard.node:Node", "validate": "kernelyard.tasks:validate"}


def __getattr__(name: str) -> Any:
    if name not in _MOVED:
        raise AttributeError(name)
    return pkgutil.resolve_name(_MOVED[name])
