"""Commands about this machine: its builds and its GPUs."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernelyard.cli.common import Exit, Server, connect, print_table, say
from kernelyard.client import Unavailable
from kernelyard.errors import Refused
from kernelyard.schema import DeviceStatus
from kernelyard.settings import Settings

Backend = Annotated[str | None, Option(metavar="cuda|rocm", help="Default: the installed PyTorch's.")]
Archs = Annotated[list[str] | None, Option(help="Such as sm_90 or gfx950. Default: the GPUs present.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="Put the library here, as well as in the cache.")]


def build(backend: Backend = None, arch: Archs = None, out: Out = None) -> None:
    """Build the extension, and print its path. No GPU is needed."""
    from kernelyard.builder import BuildError, build_extension, default_target

    try:
        target = default_target(backend, arch or ())
    except BuildError as error:
        raise Refused(str(error)) from None
    say(f"building for {target}")
    try:
        print(build_extension(target, out).path)
    except BuildError as error:
        say(f"kernelyard: {error}")
        raise typer.Exit(Exit.FAILED) from None


def execute(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    device: Annotated[str, Option(help="auto, cuda, rocm, an architecture or a UUID.")] = "auto",
    allow_busy: Annotated[
        bool, Option("--allow-busy", help="Do not wait for other programs to leave.")
    ] = False,
) -> None:
    """Run a command pinned to an idle GPU, under its lease, and exit as it does."""
    from kernelyard.gpus import Leases, match, pinning
    from kernelyard.gpus.inventory import VISIBILITY_VARIABLES

    settings = Settings()
    leases = Leases(settings)
    start, said = time.monotonic(), None

    def wait(reason: str) -> None:
        nonlocal said
        if time.monotonic() - start > settings.max_wait_s:
            raise Unavailable(f"gave up after {settings.max_wait_s:g} s: {reason}")
        if reason != said:
            say(f"waiting: {(said := reason)}")

    holder = f"kernelyard exec (process {os.getpid()})"
    with leases.hold(match(device, leases.inventory.devices), holder, wait, allow_busy=allow_busy) as lease:
        say(f"pinned to {lease.device.name} ({lease.device.uuid})" if lease.lock else "running with no GPU")
        inherited = {name: value for name, value in os.environ.items() if name not in VISIBILITY_VARIABLES}
        env = inherited | pinning(lease.device) | lease.environment()
        try:
            if sys.platform == "linux":
                from kernelyard.run.runners.tether import run_tethered

                status = run_tethered(command, env, [lease.lock.descriptor] if lease.lock else [])
            else:
                status = _run_plainly(command, env)
        except OSError as error:
            raise Refused(f"cannot run {command[0]}: {error.strerror}") from None
    raise typer.Exit(status)


def _run_plainly(command: list[str], env: dict[str, str]) -> int:
    process = subprocess.Popen(command, env=env)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it Ctrl-C directly.
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    status = process.wait()
    return status if status >= 0 else 128 - status


def gpus(server: Server = None) -> None:
    """List the devices, and why each is or is not idle."""
    if server:
        with connect(server) as client:
            _print_devices(client.gpus())
    else:
        from kernelyard.gpus import Leases
        from kernelyard.run.peaks import Peaks

        settings = Settings()
        _print_devices(Peaks(settings.cache_dir).added_to(Leases(settings).statuses()))


def _print_devices(devices: list[DeviceStatus]) -> None:
    rows = []
    for device in devices:
        name = f"{device.name} on {device.node}" if device.node else device.name
        peaks = " ".join(f"{probe}={peak:g}" for probe, peak in device.peaks.items())
        state = "set aside" if device.set_aside else "idle" if device.idle else "busy"
        rows.append((name, device.arch, device.uuid, state, device.reason, peaks))
    print_table(["device", "arch", "uuid", "state", "why", "peaks"], rows)


def doctor() -> None:
    """Released here."""
    from kernelyard.cli.doctor import doctor  # Which imports this module.

    doctor()
