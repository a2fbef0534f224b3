"""The engine: fetch, build, lease, execute. It knows no task, and imports no torch."""

import pkgutil
from typing import Any

__all__ = ["Node", "validate"]


def __getattr__(name: str) -> Any:
    """These two were released here. They know the tasks, so they live above the engine."""
    if name not in __all__:
        raise AttributeError(name)
    return pkgutil.resolve_name(f"kernelyard.node:{name}")
