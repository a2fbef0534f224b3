"""What tuning chose for a call: one of a set-up's variants, and a configuration for each Triton kernel."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

from kernelyard.suites.suite import Function, argument_names
from kernelyard.timing.samples import PAIRED_COLD_REPEATABILITY
from kernelyard.worker.protocol import Choices
from kernelyard.worker.timers.method import Method

COMPARING_TURNS = 4


@dataclass(frozen=True)
class TritonChoice:
    autotuner: Any
    key: tuple[Any, ...]
    candidates: dict[str, Any]
    """The configurations that it chose from, by their descriptions."""


@dataclass
class Tuning:
    variants: list[Function]
    method: Method
    _index: int = 0
    _triton: dict[str, TritonChoice] = field(default_factory=dict)

    @property
    def function(self) -> Function:
        return self.variants[self._index]

    def choose_variant(self) -> None:
        if len(self.variants) > 1:
            times = list(map(self.method.quick_us, self.variants))
            self._index = times.index(min(times))

    def choices(self) -> Choices:
        arguments = self.method.arguments
        arguments.restore()
        self._triton = _triton_choices(lambda: self.function(*arguments.for_call))
        configs = {name: str(each.autotuner.cache[each.key]) for name, each in self._triton.items()}
        return Choices(variant=self._index, variants=len(self.variants), triton=configs)

    def description(self) -> str | None:
        """What was chosen, in words. It knows of the Triton kernels that `choices` last met."""
        parts = [_spelled_variant(self.variants, self._index)] if len(self.variants) > 1 else []
        for each in self._triton.values():
            lead = f"{each.autotuner.base_fn.__name__}: " if len(self._triton) > 1 else ""
            parts.append(lead + spelled_config(each.autotuner.cache[each.key]))
        return "; ".join(parts) or None

    def adopt(self, theirs: Choices) -> bool:
        """Takes another version's choices, unless they are slower here. Gives whether anything changed."""
        own = self.choices()
        allowed_us = self._time_us() * (1 + PAIRED_COLD_REPEATABILITY)
        self.take(theirs)
        try:
            changed = self.choices() != own
        except Exception:  # What suits their code may not even launch with this.
            changed = False
        if changed and self._time_us() <= allowed_us:
            return True
        self.take(own)
        return False

    def take(self, choices: Choices) -> None:
        """Call `choices` first, which finds the autotuners."""
        if choices.variants == len(self.variants) and choices.variant != self._index:
            self._index = choices.variant
            self.choices()  # Another variant may launch other kernels.
        for name, each in self._triton.items():
            if config := each.candidates.get(choices.triton.get(name, "")):
                each.autotuner.cache[each.key] = config

    def _time_us(self) -> float:
        return min(self.method.trial(self.function).turn().median_us for _ in range(COMPARING_TURNS))


def spelled_config(config: Any) -> str:
    options = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(f"{name}={value}" for name, value in options.items())


def _spelled_variant(variants: list[Function], index: int) -> str:
    """By the values that a `partial` gives it, since its place in the list may differ between versions."""
    given: dict[str, object] = {}
    if isinstance(variant := variants[index], partial):
        given = dict(zip(argument_names(variant.func), variant.args, strict=False)) | variant.keywords
    settings = [f"{name}={value}" for name, value in given.items() if isinstance(value, int | float | str)]
    return ", ".join(settings) or f"variant {index + 1}"


class _NotingCache(dict[Any, Any]):
    """An autotuner works out its key inside `run`, so this is the one place where it shows."""

    last_key: Any = None

    def __getitem__(self, key: Any) -> Any:
        self.last_key = key
        return super().__getitem__(key)


def _triton_choices(call: Callable[[], object]) -> dict[str, TritonChoice]:
    """Of each autotuned kernel that the call launches, by its name and tuning key."""
    found: dict[str, TritonChoice] = {}
    if not (module := sys.modules.get("triton.runtime.autotuner")):
        return found
    run = module.Autotuner.run

    def noting_run(autotuner: Any, *args: Any, **kwargs: Any) -> Any:
        cache, noting = autotuner.cache, _NotingCache(autotuner.cache)
        with patch.object(autotuner, "cache", noting):
            result = run(autotuner, *args, **kwargs)
        cache.update(noting)
        if (key := noting.last_key) is not None:
            with patch.object(autotuner, "nargs", dict(zip(autotuner.arg_names, args, strict=False))):
                candidates = {str(config): config for config in autotuner.prune_configs(kwargs)}
            found[f"{autotuner.base_fn.__name__}{key}"] = TritonChoice(autotuner, key, candidates)
        return result

    with patch.object(module.Autotuner, "run", noting_run):
        call()
    return found
