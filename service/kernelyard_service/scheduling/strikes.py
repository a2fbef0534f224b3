"""Finds the nodes that pass their own checks and yet fail jobs, by those jobs running on other nodes."""

import time
from collections import Counter

STRIKES = 3
REST_S = 60


class Strikes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._last_error: dict[str, str] = {}
        self._rest_until: dict[str, float] = {}

    def note_error(self, node: str, message: str) -> None:
        """That alone is no strike, since some jobs would be an error anywhere."""
        self._last_error[node] = message

    def note_verdict(self, node: str, failed_on: tuple[str, ...]) -> None:
        """A job has passed or failed on `node`, after those others could not run it."""
        self._counts[node] = 0
        for other in set(failed_on).intersection(self._last_error) - {node}:
            self._counts[other] += 1
            if self._counts[other] >= STRIKES:
                self._rest_until[other] = time.monotonic() + REST_S

    def reason(self, node: str) -> str | None:
        if time.monotonic() >= self._rest_until.get(node, 0):
            return None
        return f"it keeps failing jobs that other nodes can run; the last time: {self._last_error[node]}"
