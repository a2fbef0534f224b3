"""How the kinds of instruction in a kernel have moved, for NVIDIA's and AMD's machine code alike.

The counts are of the code, not of a run: an instruction in a loop counts once.
"""

import re
from collections import Counter
from collections.abc import Iterator

from kernelyard.report.kernel_changes import Difference

# With whether more of them is usually for the worse.
KINDS = {
    "tensor-core instruction": (r"\w*MMA\b|v_(mfma|smfmac|wmma|swmmac)_", False),
    "division": (r"MUFU\.RCP|v_rcp_", True),
    "double-precision instruction": (r"D(ADD|MUL|FMA)\b|v_(add|mul|fma|fmac)_f64", True),
    "atomic": (r"(ATOM[GS]?|REDG?)\b|(global|flat|buffer)_atomic_", True),
    "barrier": (r"BAR\b|s_barrier(_wait)?$", True),
}
ACCESSES = {
    "loads": r"(LDG|LDGSTS|LD)\b|(global|flat|buffer)_load_",
    "stores": r"(STG|ST)\b|(global|flat|buffer)_store_",
}
WIDTHS = {
    1: r"\.[US]8\b|_[us]?byte|_[uib]8\b",
    2: r"\.[US]16\b|_[us]?short|_[uib]16\b",
    8: r"\.64\b|x2\b|_b64\b",
    12: r"x3\b|_b96\b",
    16: r"\.128\b|x4\b|_b128\b",
    32: r"\.256\b",
}
WORD_BYTES = 4


def mix_changes(before: list[str], after: list[str]) -> Iterator[Difference]:
    """Only what is plain: a kind that came, went, doubled or halved. Unrolling moves all kinds alike."""
    old, new = Counter(map(_opcode, before)), Counter(map(_opcode, after))
    for kind, (pattern, costly) in KINDS.items():
        was, now = _matching(pattern, old).total(), _matching(pattern, new).total()
        counted = f"{now or 'no'} {kind}{'s' * (now != 1)} in the code, from {was or 'none'}"
        if bool(was) != bool(now) or (was and _doubled(was, now, len(before), len(after))):
            yield Difference(counted, worse=costly == (now > was))
    for access, pattern in ACCESSES.items():
        was, now = _usual_width(_matching(pattern, old)), _usual_width(_matching(pattern, new))
        if was and now and was != now:
            width = f"{now} byte{'s' * (now > 1)} at a time, from {was}"
            yield Difference(f"{'narrower' if now < was else 'wider'} {access}: {width}", worse=now < was)


def _opcode(instruction: str) -> str:
    return next(word for word in instruction.split() if not word.startswith("@"))


def _matching(pattern: str, opcodes: Counter[str]) -> Counter[str]:
    return Counter({opcode: count for opcode, count in opcodes.items() if re.match(pattern, opcode)})


def _doubled(was: int, now: int, old_length: int, new_length: int) -> bool:
    """Or halved, both in number and as a share of the code."""
    factors = (now / was, now / new_length / (was / old_length))
    return min(factors) >= 2 or max(factors) <= 0.5


def _usual_width(accesses: Counter[str]) -> int:
    """The one that moves the most bytes, or 0."""
    moved: Counter[int] = Counter()
    for opcode, count in accesses.items():
        width = next((width for width, pattern in WIDTHS.items() if re.search(pattern, opcode)), WORD_BYTES)
        moved[width] += width * count
    return max(moved, key=lambda width: (moved[width], width), default=0)
