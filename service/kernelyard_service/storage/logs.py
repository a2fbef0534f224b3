"""The service's own log, and jobs' log files."""

import logging
from contextlib import suppress
from pathlib import Path

CHUNK_BYTES = 1 << 18


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kernelyard_service").setLevel(logging.INFO)


def read_log(path: Path, offset: int) -> bytes:
    """The next piece. A job that has not started has no file."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)
    return b""
