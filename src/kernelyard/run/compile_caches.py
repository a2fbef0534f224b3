"""Folders for the compile caches that go by a name, as `cpp_extension.load("myext")` does.

Two sources would overwrite each other's binaries there, and a killed compile leaves a lock file that hangs
the next. So a folder serves one source, and one job at a time.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind


@contextmanager
def private_cache(cache_dir: Path, key: str, kind: str = "torch-extensions") -> Iterator[Path]:
    """The first of the key's folders that no job holds. The kernel frees its lock however the holder dies."""
    for number in itertools.count():
        folder = cache_dir / kind / f"{key}-{number}"
        try:
            held = FileLock(f"{folder}.lock").acquire(timeout=0)
        except Timeout:
            continue
        with held:
            folder.mkdir(exist_ok=True)
            folder.touch()  # Pruning goes by last use.
            try:
                yield folder
            except JobStopped as stop:
                if Path(f"{folder}.lock").exists():  # The job may have made the folder again, but not this.
                    raise
                message = f"{folder.parent} was deleted while the job ran; the job had failed: {stop}"
                raise JobStopped(ErrorKind.SERVICE, message) from stop
        return


def cache_variables(folder: Path) -> dict[str, str]:
    return {
        "TORCH_EXTENSIONS_DIR": str(folder),
        # Its keys have a custom operator's name, but not its code.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / ".inductor"),
        "CUPY_CACHE_DIR": str(folder / ".cupy"),
        "TVM_FFI_CACHE_DIR": str(folder / ".tvm-ffi"),
    }


def shared_cache_variables(cache_dir: Path) -> dict[str, str]:
    """For the caches that go by content."""
    return {
        "KERNELYARD_CACHE_DIR": str(cache_dir),
        "TRITON_CACHE_DIR": str(cache_dir / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache_dir / "inductor"),
    }


def clear_stale_locks(folder: Path) -> None:
    """Only while none of the holder's workers runs."""
    for lock in folder.glob("*/lock"):
        if not lock.parent.is_symlink():  # A job may have planted one, to reach outside.
            lock.unlink()
