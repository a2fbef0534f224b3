"""The worker's GPU: its identity, its cache, its clocks and its graphs."""

import statistics
from collections.abc import Callable
from ctypes import c_void_p
from time import perf_counter, sleep
from typing import Any

import torch

from kernelyard.errors import JobStopped
from kernelyard.schema import Device, ErrorKind
from kernelyard.worker.blame import describe
from kernelyard.worker.capture import Capturer, synchronize
from kernelyard.worker.driver import call_driver
from kernelyard.worker.persistence import release_persisting_lines

CLOCK_RAMP_S = {"cuda": 0.01, "rocm": 0.4}
MAX_CLOCK_WAIT_S = 2
# Kernels run about 16% slower while the driver scrubs freed memory, for some 3 ms a gigabyte.
SCRUB_S_PER_GB = 0.006
CALIBRATION_LAUNCHES = 64
# One empties the cache. The second keeps the GPU busy until the host has queued the work that is timed.
FLUSH_READS = 2
# Of the free memory, for arguments and for graphs' results.
INPUT_SHARE, GRAPH_SHARE = 0.06, 0.1
# For placing results. The fractions of its multiples spread evenly, however few there are.
GOLDEN_RATIO = (5**0.5 - 1) / 2

# Bound before any suite is imported, so that patching torch.cuda does not change the clock.
_Event: Any = torch.cuda.Event
_record, _elapsed_ms = _Event.record, _Event.elapsed_time


def open_gpu(device: Device) -> None:
    """Opens the context, and confirms that the leased GPU is the only one in sight."""
    if not (torch.version.hip if device.vendor == "rocm" else torch.version.cuda):
        raise JobStopped(ErrorKind.SERVICE, f"PyTorch {torch.__version__} was built without {device.vendor}")
    try:
        synchronize()
        count, uuid = torch.cuda.device_count(), str(torch.cuda.get_device_properties(0).uuid)
    except RuntimeError as error:
        raise JobStopped(ErrorKind.DEVICE, f"the GPU cannot be opened: {describe(error)}") from error
    if count != 1 or not is_same_uuid(uuid, device.uuid):
        message = f"the worker sees {count} GPUs, the first {uuid}, in place of {device.uuid} alone"
        raise JobStopped(ErrorKind.SERVICE, message)


def is_same_uuid(seen: str, leased: str) -> bool:
    """PyTorch prints 16 bytes as hex. On ROCm those bytes are themselves the 16 characters of the id."""
    digits, wanted = seen.replace("-", ""), leased.removeprefix("GPU-").replace("-", "").lower()
    # An AMD GPU that has no id goes by its number, which leaves nothing to confirm.
    return leased.isdecimal() or wanted in (digits, bytes.fromhex(digits).decode("latin-1").lower())


def time_spans(
    count: int, work: Callable[[], object], before: Callable[[], object] | None = None
) -> list[float]:
    """Microseconds between events around each `work`. Nothing waits, so the host runs ahead."""
    stream = torch.cuda.current_stream()
    pairs = [(_Event(enable_timing=True), _Event(enable_timing=True)) for _ in range(count)]
    for start, end in pairs:
        if before:
            before()
        _record(start, stream)
        work()
        _record(end, stream)
    synchronize()
    return [1000 * _elapsed_ms(start, end) for start, end in pairs]


def allocate(nbytes: int) -> torch.Tensor:
    return torch.empty(nbytes, dtype=torch.uint8, device="cuda")


class Gpu(Capturer):
    """Made once for a job that times things."""

    def __init__(self, device: Device) -> None:
        properties = torch.cuda.get_device_properties(0)
        self.total_bytes: int = properties.total_memory
        self.cache_bytes: int = max(properties.L2_cache_size, (device.cache_mib or 0) << 20)
        self._ballast = torch.zeros(max(256 << 20, 4 * self.cache_bytes) // 4, device="cuda")
        self._counter = torch.zeros(1, device="cuda")
        self.results: list[Any] = []
        """Those of the latest graph. Only one is kept, so that the next has the whole pool to choose from."""
        super().__init__()
        self.pin_launch_state()
        self._reserve_memory()
        self._steady_clocks(CLOCK_RAMP_S[device.vendor])

    def flush(self) -> None:
        """Empties the last-level cache by reading: writes would leave dirty lines for the timed span."""
        release_persisting_lines()
        for _ in range(FLUSH_READS):
            self._ballast.sum()

    def upload(self, graph: torch.cuda.CUDAGraph) -> bool:
        """Does what would slow its first replay. Gives whether it could: that is untried on ROCm."""
        if torch.version.hip:
            return False
        stream = torch.cuda.current_stream().cuda_stream
        call_driver("cuGraphUpload", c_void_p(graph.raw_cuda_graph_exec()), c_void_p(stream))
        return True

    def launch_floor_us(self) -> float:
        """What the smallest kernel costs in a graph just now."""
        spans = time_spans(6, self._calibration.replay, self.flush)[1:]
        return statistics.median(spans) / CALIBRATION_LAUNCHES

    def pin_launch_state(self, streams: int = 32) -> None:
        """NVIDIA's driver may, at any time, enter a state that adds 0.36 µs to each kernel in a graph.

        Launches on many streams hold it there, so that every case and every repeat is timed in one state.
        It leaves that state whenever another process has used the GPU.
        """
        for stream in [torch.cuda.Stream() for _ in range(streams)]:
            with torch.cuda.stream(stream):
                for _ in range(8):
                    self._counter.zero_()
        synchronize()

    def make_room(self) -> None:
        """Between cases. Memory is kept for reuse while there is plenty, because freeing disturbs timings."""
        self.results = []
        reserved = torch.cuda.memory_reserved()
        if reserved > self.total_bytes / 3:
            del self._calibration
            torch.cuda.empty_cache()
            self._reserve_memory()
            sleep(SCRUB_S_PER_GB * reserved / 1e9)

    def _reserve_memory(self) -> None:
        """Leaves PyTorch's allocator one large block to cut tensors from, and one more in the graphs' pool.

        With many small allocations from the driver, two workers running the same code differed by 1.5%.
        """
        free_bytes = torch.cuda.mem_get_info()[0]
        allocate(int(INPUT_SHARE * free_bytes))
        self.pool_bytes = int(GRAPH_SHARE * free_bytes)

        def calibration() -> None:
            allocate(self.pool_bytes)
            for _ in range(CALIBRATION_LAUNCHES):
                self._counter.zero_()

        self._pool = torch.cuda.graph_pool_handle()
        self._calibration, _ = self.capture(calibration)  # It also keeps the pool alive.

    def _steady_clocks(self, ramp_s: float) -> None:
        start, previous = perf_counter(), 0.0
        while (spent := perf_counter() - start) < MAX_CLOCK_WAIT_S:
            latest = statistics.median(time_spans(40, self._ballast.sum))
            if spent >= ramp_s and abs(latest - previous) < 0.01 * latest:
                return
            previous = latest
