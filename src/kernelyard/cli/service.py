"""Commands that start a service, or ask one about its jobs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from kernelyard.cli.common import Labelled, Server, connect, print_report, print_table
from kernelyard.cli.flags import pairs
from kernelyard.cli.running import command_for, fetch_files
from kernelyard.cli.submit import Output, Report
from kernelyard.errors import Refused
from kernelyard.report.wording import cause, printable, subject
from kernelyard.schema import State
from kernelyard.settings import Settings

JobId = Annotated[str, Argument(metavar="JOB")]
Runner = Annotated[Literal["process", "docker"] | None, Option(help="Where workers run.")]
Certificate = Annotated[Path | None, Option(help="From `kernelyard certificate`. Required off loopback.")]


def token() -> None:
    from kernelyard_service.access.token import load_token

    print(load_token(Settings()))


def serve(
    host: Annotated[str, Option(envvar="KERNELYARD_HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, Option(envvar="KERNELYARD_PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8000,
    runner: Runner = None,
    cluster: Annotated[bool, Option("--cluster", help="Let other machines join as nodes.")] = False,
    cluster_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Where nodes join; 127.0.0.1:8786 by default.")
    ] = None,
    certificate: Certificate = None,
) -> None:
    """Start the job service."""
    import kernelyard_service

    joinable = cluster or bool(cluster_address) or None
    kernelyard_service.serve(
        host, port, runner, cluster=joinable, cluster_address=cluster_address, certificate=certificate
    )


def node(
    address: Annotated[str, Argument(metavar="HOST:PORT", help="The service's --cluster-address.")],
    runner: Runner = None,
    certificate: Certificate = None,
) -> None:
    """Run jobs for a service that was started with --cluster."""
    from kernelyard_service.cluster.agent import join

    join(address, runner=runner, certificate=certificate)


def certificate(file: Path) -> None:
    """Make the secret that a cluster's machines share, for mutual TLS."""
    from kernelyard_service.cluster.certificate import write_certificate

    write_certificate(file)


def jobs(
    state: Annotated[State | None, Option(help="Only those in this state.")] = None,
    suite: Annotated[str | None, Option(help="Only those of this suite.")] = None,
    label: Labelled = None,
    limit: Annotated[int, Option(min=1)] = 20,
    server: Server = None,
) -> None:
    """List a service's newest jobs."""
    with connect(server) as client:
        found = client.jobs(state=state, suite=suite, labels=dict(pairs("--label", label)), limit=limit)
    rows = [
        (
            job.id,
            f"{job.created_at.astimezone():%F %T}",
            job.kind,
            subject(job),
            job.state,
            job.sender or "",
            cause(job),
        )
        for job in found
    ]
    print_table(["id", "created", "kind", "suite", "state", "sender", "why"], rows)


def show(job: JobId, format: Report = "text", output: Output = None, server: Server = None) -> None:
    """Print the report of a job that has ended, and fetch its files."""
    with connect(server) as client:
        found = client.job(job, brief=True)
        if not found.state.ended:
            follow = f"{command_for(client, 'log', found)} --follow"
            raise Refused(f"job {found.id} is still {found.state}: `{follow}` waits for it")
        print_report(client.report(found.id, format))
        fetch_files(client, found, output)


def log(
    job: JobId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the job ends.")] = False,
    server: Server = None,
) -> None:
    """Print a job's log."""
    with connect(server) as client:
        for piece in client.log(job, follow):
            print(printable(piece), end="", flush=True)


def cancel(job: JobId, server: Server = None) -> None:
    """Cancel a job, and print the state in which it ends."""
    with connect(server) as client:
        client.cancel(job)
        print(client.job(job, wait=30).state)
