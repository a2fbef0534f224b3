"""Gives a value that someone typed the type of the suite's own."""

import json
import math
import re
from collections.abc import Sequence, Set
from contextlib import suppress

from kernelyard.errors import Refused
from kernelyard.schema import SuiteInfo, Value

_TRUTHS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
_NUMBER = re.compile(r"[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(
    r"-?[1-9]\d{0,2}(?P<separator>[,.'\s])\d{3}((?P=separator)\d{3})*(?P<fraction>[.,]\d+)?"
)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in double quotes"}


def guess(text: str) -> Value:
    """What a client makes of text, before the suite is known. Double quotes keep it text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        if isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
    return text


class Parameter:
    """One of a suite's parameters, as far as the suite's own values show what it takes."""

    def __init__(self, info: SuiteInfo, name: str) -> None:
        self.name = name
        self._range, self._choices = info.ranges.get(name), info.choices.get(name)
        own = [*info.params.get(name, ()), *info.cpu_params.get(name, ()), *(self._choices or ())]
        own += [case[name] for case in info.cases if name in case]
        # A default is weak evidence: `dropout=0` does not mean that 0.1 is a mistake.
        self._allows_fractions = not own
        own += [info.defaults[name]] if name in info.defaults else []
        self._kinds = {type(value) for value in own}
        # As a client sends them. The text "1.10" arrives as the number 1.1.
        self._own = {guess(value): value for value in own if isinstance(value, str)}
        self._own |= {value: value for value in own}

    def typed(self, given: Value) -> Value:
        """Raises Refused, saying what is valid."""
        value = self._own[given] if given in self._own else as_one_of(given, self._kinds)
        if value is None and self._allows_fractions and int in self._kinds:
            value = as_one_of(given, {float})
        if self._range:
            least, most = self._range
            valid, fits = (
                f"whole numbers from {least} to {most}",
                type(value) is int and least <= value <= most,
            )
        elif self._choices:
            valid, fits = spelled(self._choices), value in self._choices
        else:
            valid, fits = ", or ".join(text for kind, text in _KINDS.items() if kind in self._kinds), True
        if value is None or not fits:
            raise Refused(f"{self.name} cannot be {spelled([given])}; valid: {valid}")
        return value


def as_one_of(given: Value, kinds: Set[type]) -> Value | None:
    """None if no such type can hold it."""
    if not kinds or type(given) in kinds:
        return given
    text = str(given).strip().lower()
    if bool in kinds and text in _TRUTHS:
        return _TRUTHS[text]
    digits = _plain_digits(text, whole=float not in kinds) if isinstance(given, str) else text
    if _NUMBER.fullmatch(digits) and math.isfinite(number := float(digits)):
        if int in kinds and number.is_integer():
            return int(digits if digits.isdecimal() else number)
        if float in kinds:
            return number
    # How a fraction was spelled is lost, so it cannot become text again.
    return text if str in kinds and not isinstance(given, float) else None


def _plain_digits(text: str, whole: bool) -> str:
    """Undoes a spreadsheet's 4,096 and 0,5. For a fraction, 4,096 could be either, so it is left."""
    text = text.replace("\N{MINUS SIGN}", "-")
    if grouped := _GROUPED.fullmatch(text):
        separator = grouped["separator"]
        is_clear = whole or separator not in ".," or text.count(separator) > 1 or grouped["fraction"]
        if not is_clear:
            return text
        text = text.replace(separator, "")
    return text.replace(",", ".")


def spelled(values: Sequence[Value], limit: int = 20) -> str:
    more = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(json.dumps(value, ensure_ascii=False) for value in values[:limit]) + more
