"""`kernelyard history`."""

from typing import Annotated, Literal

from typer import Argument, Option

from kernelyard.cli.common import Labelled, Server, connect, print_report
from kernelyard.cli.flags import listed, pairs
from kernelyard.errors import Refused
from kernelyard.report.history import render_history
from kernelyard.schema import Mode


def history(
    suite: Annotated[str, Argument(help="As the jobs named it.")] = "rmsnorm",
    param: Annotated[
        list[str] | None,
        Option("--param", "-p", metavar="NAME=VALUE", help="The case. If several match, they are listed."),
    ] = None,
    impl: Annotated[list[str] | None, Option(metavar="NAME", help="Only this implementation.")] = None,
    mode: Annotated[Mode | None, Option(help="Only this mode.")] = None,
    device: Annotated[str | None, Option(help="Only models whose name has this, such as H100.")] = None,
    label: Labelled = None,
    limit: Annotated[int, Option(min=1, help="How many of each implementation's newest commits.")] = 20,
    format: Annotated[Literal["text", "md", "json"], Option(help="What to print.")] = "text",
    server: Server = None,
) -> None:
    """Print a case's latency across a service's jobs, and the commits at which it changed."""
    given, labels = pairs("-p", param), dict(pairs("--label", label))
    case = dict(given)
    for name, value in given:
        if value != case[name]:
            raise Refused(
                f"history shows one case, but -p gives {name} two values; leave it out to list them"
            )
    with connect(server) as client:
        found = client.history(
            suite, case, impls=listed(impl), mode=mode, device=device, labels=labels, limit=limit
        )
    print_report(render_history(found, format))
