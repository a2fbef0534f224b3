"""Rules that several tasks share."""

from kernelyard.errors import Refused
from kernelyard.schema import Kind, Request


def in_place_of_a_suite(field: str, kind: Kind, request: Request) -> None:
    if kind != "test":
        raise Refused(f"{field} goes with test, not bench")
    if not request.source:
        raise Refused(f"{field} needs a source to run in")
    if request.suite != Request().suite or request.params or request.impls:
        raise Refused(f"{field} runs in place of a suite, so leave out suite, params and impls")
