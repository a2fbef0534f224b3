"""What differs between the runs on the two sides of a step in a case's history. It claims no cause."""

from collections.abc import Iterator
from typing import Any

from kernelyard.report.kernel_changes import kernel_changes, replacements
from kernelyard.report.wording import figure
from kernelyard.schema import Job, KernelFacts, Model
from kernelyard.timing.samples import LAUNCH_DRIFT

# Not the seed or the sources' digests, which differ on every run.
ENVIRONMENT = "driver runtime toolkit torch triton python kernelyard runner image image_id threads node"
MARGIN = 0.01


class RowFacts(Model):
    """The fields of a `Row` that history keeps beside its times."""

    kernels: list[KernelFacts] | None = None
    choice: str | None = None
    peak_memory_bytes: int | None = None


def fact_changes(before: RowFacts, after: RowFacts) -> Iterator[str]:
    if before.kernels and after.kernels:
        yield from kernel_changes(before.kernels, after.kernels)
        yield from (each.text for each in replacements(before.kernels, after.kernels))
    if before.choice and after.choice and before.choice != after.choice:
        yield f"tuning chose {after.choice}, from {before.choice}"
    was, now = before.peak_memory_bytes, after.peak_memory_bytes
    if was is not None and now is not None and abs(now - was) > max(1e6, MARGIN * was):
        yield f"peak memory {figure(now / 1e6)} MB, from {figure(was / 1e6)}"


def environment_changes(before: Job, after: Job) -> Iterator[str]:
    """A fact that either job lacks is not compared."""
    old, new = _environment(before), _environment(after)
    for name in new:
        if None not in (old[name], new[name]) and old[name] != new[name]:
            yield f"{name} {old[name]} → {new[name]}"
    old, new = (job.environment.get("clocks_mhz", {}) for job in (before, after))
    for name in new:
        if old.get(name) and abs(new[name] / old[name] - 1) > MARGIN:
            yield f"{name} clock {old[name]} → {new[name]} MHz"
    was, now = (job.environment.get("launch_floor_us") for job in (before, after))
    if was and now and abs(now / was - 1) > LAUNCH_DRIFT:
        yield f"the smallest kernel takes {now} µs, from {was}"


def _environment(job: Job) -> dict[str, Any]:
    source, on_gpu = job.request.source, job.device and job.device.vendor != "cpu"
    variables = source and ", ".join(f"{name}={value}" for name, value in sorted(source.env.items()))
    return {name: job.environment.get(name) for name in ENVIRONMENT.split()} | {
        "GPU": job.device.uuid if job.device and on_gpu else None,
        "sustain_s": f"{job.request.sustain_s:g}",
        "env": variables or "none",
        "requirements": ", ".join(source.requirements if source else []) or "none",
    }
