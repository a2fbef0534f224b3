"""How two versions' kernels differ, in words. It says what changed, and claims no effect on speed."""

from collections import Counter
from collections.abc import Iterator

from kernelyard.schema import KernelFacts


def kernel_changes(before: list[KernelFacts], after: list[KernelFacts]) -> list[str]:
    """Given what one call launches in the baseline, and now. A fact that either lacks is not compared."""
    lines = list(_launch_changes(before, after))
    for old, new in _pairs(before, after):
        lead = f"{kernel_name(new)}: " if len(after) > 1 else ""
        lines += [lead + line for line in _resource_changes(old, new)]
    return list(dict.fromkeys(lines))


def kernel_name(kernel: KernelFacts) -> str:
    variant = f"variant {kernel.variant}" if kernel.variant else None
    candidate = ", ".join(filter(None, (variant, kernel.config)))
    return f"{kernel.name} [{candidate}]" if candidate else kernel.name


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def _pairs(before: list[KernelFacts], after: list[KernelFacts]) -> Iterator[tuple[KernelFacts, KernelFacts]]:
    """By name and candidate, in order. A lone kernel is paired whatever it is now called."""
    if len(before) == len(after) == 1:
        yield before[0], after[0]
        return
    waiting: dict[str, list[KernelFacts]] = {}
    for old in before:
        waiting.setdefault(kernel_name(old), []).append(old)
    for new in after:
        if olds := waiting.get(kernel_name(new)):
            yield olds.pop(0), new


def _resource_changes(old: KernelFacts, new: KernelFacts) -> Iterator[str]:
    if old.problem or new.problem:
        if new.problem and not old.problem:
            yield f"now {new.problem}"
        return
    if old.local_bytes is not None and new.local_bytes is not None and old.local_bytes != new.local_bytes:
        moved = old.registers and new.registers and old.registers != new.registers
        registers = f" (registers {old.registers} → {new.registers})" if moved else ""
        if new.local_bytes:
            before = f"{old.local_bytes:,}" if old.local_bytes else "none"
            yield f"spills {new.local_bytes:,} bytes a thread, from {before}{registers}"
        else:
            yield f"spills nothing, from {old.local_bytes:,} bytes a thread{registers}"
    if old.occupancy is not None and new.occupancy is not None and old.occupancy != new.occupancy:
        limit = f", limited by {new.occupancy_limit}" if new.occupancy_limit else ""
        yield f"occupancy {percent(old.occupancy)} → {percent(new.occupancy)}{limit}"


def _launch_changes(before: list[KernelFacts], after: list[KernelFacts]) -> Iterator[str]:
    old, new = _launches(before), _launches(after)
    if old and new and old.total() != new.total():
        news = [f"{name} is new" for name in new if name not in old]
        news += [f"{name} is gone" for name in old if name not in new]
        count = f"{new.total()} launch{'es' if new.total() > 1 else ''}, from {old.total()}"
        yield f"{count}: {', '.join(news)}" if news else count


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
