"""The command line. Tables go to standard output; progress and errors to standard error."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer
from pydantic import ValidationError

from kernelyard.cli import command, doctor, history, machine, service, submit, tokens
from kernelyard.cli.common import Exit, say
from kernelyard.client import Unavailable
from kernelyard.errors import DeviceError, Refused, problems

NODE_MODULES = {
    "alembic",
    "docker",
    "fastapi",
    "filelock",
    "jinja2",
    "matplotlib",
    "psutil",
    "pynvml",
    "sqlalchemy",
    "torch",
    "uvicorn",
}

app = typer.Typer(
    help="Build GPU kernels for ROCm and CUDA, check them, and time them on an idle GPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kernelyard {version('kernelyard')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


app.command("bench", help="Check and time a suite, and print its table.")(submit.run)
app.command("test", help="Check a suite without timing it, or run a source's pytest.")(submit.run)
app.command("run", context_settings={"allow_interspersed_args": False})(command.run)
app.command("exec", context_settings={"allow_interspersed_args": False})(machine.execute)
app.command()(machine.build)
app.command()(machine.gpus)
app.command()(doctor.doctor)
app.command()(service.serve)
app.command()(service.jobs)
app.command()(history.history)
app.command()(service.show)
app.command()(service.log)
app.command()(service.cancel)
app.add_typer(tokens.app, name="token")
app.command()(service.node)
app.command()(service.certificate)


def main() -> None:
    try:
        app(prog_name="kernelyard")
    except (Refused, DeviceError) as refusal:
        _fail(Exit.REFUSED, str(refusal))
    except ValidationError as invalid:
        _fail(Exit.REFUSED, problems(invalid))
    except Unavailable as fault:
        _fail(Exit.SERVICE, str(fault))
    except ModuleNotFoundError as missing:
        if missing.name not in NODE_MODULES:
            raise
        advice = 'give --server URL, or install the rest with pip install ".[node]"'
        _fail(Exit.REFUSED, f"only the client is installed ({missing.name} is missing): {advice}")


def _fail(code: Exit, message: str) -> None:
    say(f"kernelyard: {message}")
    sys.exit(code)
