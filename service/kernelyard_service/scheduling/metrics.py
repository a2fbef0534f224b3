"""The figures that /metrics gives to Prometheus."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kernelyard.schema import DeviceStatus, Job, State, now

SECONDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)


class Metrics(Collector):
    def __init__(
        self, unfinished: Callable[[], dict[State, int]], statuses: Callable[[], list[DeviceStatus]]
    ) -> None:
        self._unfinished, self._statuses = unfinished, statuses
        self._registry = registry = CollectorRegistry()
        self._ended = Counter(
            "kernelyard_jobs_ended", "Jobs that have ended.", ["kind", "state", "error"], registry=registry
        )
        histogram = partial(Histogram, buckets=SECONDS, registry=registry)
        self._wait = histogram("kernelyard_job_wait_seconds", "From acceptance to a device.")
        self._run = histogram("kernelyard_job_run_seconds", "On a device.")
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, job: Job, running_at: datetime | None) -> None:
        self._ended.labels(job.kind, job.state, job.error.kind if job.error else "").inc()
        if running_at:
            self._wait.observe((running_at - job.created_at).total_seconds())
            self._run.observe((now() - running_at).total_seconds())

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("kernelyard_jobs", "Unfinished jobs.", labels=["state"])
        for state, count in self._unfinished().items():
            jobs.add_metric([state], count)
        yield jobs
        labels = ["node", "uuid", "name", "vendor"]
        idle = GaugeMetricFamily("kernelyard_device_idle", "1 if the device can take a job.", labels=labels)
        for status in self._statuses():
            idle.add_metric([getattr(status, label) for label in labels], status.idle)
        yield idle

    def text(self) -> bytes:
        return generate_latest(self._registry)
