"""How two versions' kernels differ, in words. It says what changed, and claims no effect on speed."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kernelyard.report.wording import shortened
from kernelyard.schema import KernelFacts

MAX_NAME_LENGTH = 60
MAX_NAMES = 3
COPY = re.compile(r"^memcpy$|^at::native::.*_copy_kernel_cuda")
# PyTorch has a few kernels for all its elementwise operators. This is the argument that tells them apart.
OPERATOR = re.compile(r"^at::native::.*?<.*\b(\w*Functor\w*|\w+_kernel_cuda|\w+Ops)\b")


@dataclass(frozen=True)
class Difference:
    text: str
    worse: bool | None = None
    """Whether such a change usually costs time, if that can be said. It only puts lines in order."""


def kernel_changes(before: list[KernelFacts], after: list[KernelFacts]) -> list[str]:
    """Given what one call launches in the baseline, and now. A fact that either lacks is not compared."""
    lines = [each.text for each in launch_changes(before, after)]
    for old, new in kernel_pairs(before, after):
        lead = f"{spoken_name(new.name)}{_candidate(new)}: " if len(after) > 1 else ""
        if new.problem and not old.problem:
            lines.append(f"{lead}now {new.problem}")
        elif not old.problem:
            lines += [lead + each.text for each in (*spill_changes(old, new), *occupancy_changes(old, new))]
    return list(dict.fromkeys(lines))


def brief_name(name: str) -> str:
    """A template's arguments and its namespaces are left out if they make it long."""
    if len(name) <= MAX_NAME_LENGTH:
        return name
    brief = shortened(name.partition("<")[0].rpartition("::")[2], MAX_NAME_LENGTH)
    return f"{brief} ({operator[1]})" if (operator := OPERATOR.search(name)) else brief


def spoken_name(name: str) -> str:
    return "a copy" if COPY.search(name) else brief_name(name)


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def kernel_pairs(
    before: list[KernelFacts], after: list[KernelFacts]
) -> Iterator[tuple[KernelFacts, KernelFacts]]:
    """By name and candidate, in order. A lone kernel is paired whatever it is now called."""
    if len(before) == len(after) == 1:
        yield before[0], after[0]
        return
    waiting: dict[str, list[KernelFacts]] = {}
    for old in before:
        waiting.setdefault(old.name + _candidate(old), []).append(old)
    for new in after:
        if olds := waiting.get(new.name + _candidate(new)):
            yield olds.pop(0), new


def spill_changes(old: KernelFacts, new: KernelFacts) -> Iterator[Difference]:
    if old.local_bytes is not None and new.local_bytes is not None and old.local_bytes != new.local_bytes:
        moved = old.registers and new.registers and old.registers != new.registers
        registers = f" (registers {old.registers} → {new.registers})" if moved else ""
        if new.local_bytes:
            text = f"spills {new.local_bytes} bytes a thread, from {old.local_bytes or 'none'}"
        else:
            text = f"spills nothing, from {old.local_bytes} bytes a thread"
        yield Difference(text + registers, worse=new.local_bytes > old.local_bytes)


def occupancy_changes(old: KernelFacts, new: KernelFacts) -> Iterator[Difference]:
    if old.occupancy is not None and new.occupancy is not None and old.occupancy != new.occupancy:
        limit = f", limited by {new.occupancy_limit}" if new.occupancy_limit else ""
        text = f"occupancy {percent(old.occupancy)} → {percent(new.occupancy)}{limit}"
        yield Difference(text, worse=new.occupancy < old.occupancy)


def launch_changes(before: list[KernelFacts], after: list[KernelFacts]) -> Iterator[Difference]:
    old, new = _launches(before), _launches(after)
    if old and new and old.total() != new.total():
        news = [f"{name} is new" for name in _only_in(new, old)]
        news += [f"{name} is gone" for name in _only_in(old, new)]
        count = f"{new.total()} launch{'es' if new.total() > 1 else ''}, from {old.total()}"
        yield Difference(f"{count}: {_listed(news)}" if news else count, worse=new.total() > old.total())


def replacements(before: list[KernelFacts], after: list[KernelFacts]) -> Iterator[Difference]:
    """Other kernels, as when a library takes another path."""
    old, new = _launches(before), _launches(after)
    if old.keys() - new.keys() and new.keys() - old.keys():
        came, went = _only_in(new, old), _only_in(old, new)
        if came == went:
            yield Difference(f"launches another instance of {_listed(came)}")
        else:
            yield Difference(f"launches {_listed(came)} in place of {_listed(went)}")


def _only_in(ours: Counter[str], theirs: Counter[str]) -> list[str]:
    return list(dict.fromkeys(spoken_name(name) for name in ours if name not in theirs))


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - MAX_NAMES} more" if len(items) > MAX_NAMES else ""
    return ", ".join(items[:MAX_NAMES]) + more


def _candidate(kernel: KernelFacts) -> str:
    variant = f"variant {kernel.variant}" if kernel.variant else None
    candidate = ", ".join(filter(None, (variant, kernel.config)))
    return candidate and f" [{candidate}]"


def _launches(kernels: list[KernelFacts]) -> Counter[str]:
    """By name. Candidates are alternatives, so only one variant counts, and one config of each kernel."""
    fitting = [kernel for kernel in kernels if not kernel.problem]
    by_config: dict[str | None, Counter[str]] = {}
    for kernel in fitting:
        if kernel.variant == fitting[0].variant:
            by_config.setdefault(kernel.config, Counter())[kernel.name] += kernel.launches
    launches: Counter[str] = Counter()
    for counts in by_config.values():
        launches |= counts
    return launches
