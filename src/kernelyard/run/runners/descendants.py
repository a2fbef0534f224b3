"""On Linux: keeping hold of all the processes under this one, weighing them, and ending them."""

import ctypes
import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
# A process's share of the pages that no file backs. A page that n processes map counts 1/n in each.
_SHARES_KIB = re.compile(r"^(?:Pss_Anon|Pss_Shmem): +(\d+)", re.MULTILINE)

prctl = ctypes.CDLL(None).prctl


def adopt_orphans(wanted: bool = True) -> None:
    """A process whose parent dies is then handed to this one and not to init, so daemons stay in the tree."""
    prctl(PR_SET_CHILD_SUBREAPER, int(wanted))


def reap(statuses: dict[int, int]) -> bool:
    """Collects the children that have ended, and says whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def kill_all(statuses: dict[int, int]) -> None:
    """Returns once no descendant is left."""
    pause_s = 0.001
    while reap(statuses):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, 0.05)


def use_more_than(limit_mib: int) -> bool:
    """Each page counts once, however many forks have it. Shared memory counts, and files on a disk do not."""
    resident = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            resident[process.pid] = process.memory_info()
    # Shares are found by walking page tables, which stalls a process, so only when the plain sum is over.
    if sum(memory.rss for memory in resident.values()) >> 20 <= limit_mib:
        return False
    # Twice, since shares that are read while forks exit can add up to too much.
    return all(
        sum(_share(pid, memory.rss - memory.shared) for pid, memory in resident.items()) >> 20 > limit_mib
        for _ in range(2)
    )


def _share(pid: int, private: int) -> int:
    """In bytes. `private` stands in where the kernel will not say."""
    with suppress(OSError):
        if shares := _SHARES_KIB.findall(Path(f"/proc/{pid}/smaps_rollup").read_text()):
            return sum(map(int, shares)) << 10
    with suppress(psutil.Error):
        if psutil.Process(pid).memory_info().rss:
            return private
    return 0
