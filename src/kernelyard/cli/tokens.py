"""Commands for a service's tokens. They work on its state directory, whether or not it is running."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option, Typer

from kernelyard.cli import service
from kernelyard.cli.common import print_table
from kernelyard.client import Unavailable
from kernelyard.errors import Refused
from kernelyard.settings import Settings

if TYPE_CHECKING:
    from kernelyard_service.access.tokens import Tokens

Name = Annotated[str, Argument(metavar="NAME", help="Who has it. Jobs record this as their sender.")]

app = Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def token(context: Context) -> None:
    """Print this machine's service token, making it if need be; or manage named tokens."""
    if context.invoked_subcommand is None:
        service.token()


@app.command()
def create(
    name: Name,
    role: Annotated[Literal["view", "submit"], Option(help="`submit` may also run and cancel jobs.")],
) -> None:
    """Make a named token and print it. It cannot be shown again."""
    with _tokens() as tokens:
        print(tokens.create(name, role))


@app.command("list")
def list_tokens() -> None:
    """List the named tokens."""
    with _tokens() as tokens:
        rows = [(h.name, h.role, f"{datetime.fromtimestamp(h.created):%F %T}") for h in tokens.holders()]
    print_table(["name", "role", "created"], rows)


@app.command()
def revoke(name: Name) -> None:
    """End a named token and its cookies, at once."""
    with _tokens() as tokens:
        tokens.revoke(name)


@contextmanager
def _tokens() -> Iterator["Tokens"]:
    from kernelyard_service.access.tokens import Tokens
    from kernelyard_service.errors import Unable
    from kernelyard_service.storage.database import Database

    state_dir = Settings().state_dir
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(Database(state_dir / "jobs.db")) as database:
            yield Tokens(database)
    except OSError as error:
        raise Refused(f"cannot use the state directory {state_dir}: {error.strerror}") from None
    except Unable as error:
        raise Unavailable(str(error)) from None
