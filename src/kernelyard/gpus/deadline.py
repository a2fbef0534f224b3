"""A time limit on calls into a driver, which never return once a GPU has hung."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from kernelyard.errors import DeviceError

T = TypeVar("T")


class Deadline:
    """A call cannot be interrupted, so it is left in its thread. Until it returns, no other is made."""

    def __init__(self, driver: str, limit_s: float) -> None:
        self._driver = driver
        self._limit_s = limit_s
        self._overdue: Future[Any] | None = None

    def call(self, query: Callable[[], T]) -> T:
        if self._overdue is None or self._overdue.done():
            answer: Future[T] = Future()
            # Not an executor, whose threads would keep the process from exiting.
            threading.Thread(target=_answer, args=(query, answer), daemon=True).start()
            if wait([answer], self._limit_s).done:
                return answer.result()
            self._overdue = answer
        raise DeviceError(f"{self._driver} has not answered within {self._limit_s:g} s")


def _answer(query: Callable[[], T], answer: Future[T]) -> None:
    try:
        answer.set_result(query())
    except Exception as error:
        answer.set_exception(error)
