"""A project's own Python environment: a light layer over the node's packages, which it never changes."""

import os
import re
import shlex
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

import kernelyard
from kernelyard.errors import BuildError
from kernelyard.sources.credentials import without_credentials

# From the most telling to the least: pip, setuptools and make each add errors of their own to a compiler's.
_CAUSES = (
    r"\S: (fatal )?error( #[\w-]+)?:|^\S+ (fatal|error) +:|undefined reference|cannot find -l",
    r"^CMake Error",
    r"^[\w.]*(Error|Exception): ",
    r"^(error|ERROR|fatal): (?!subprocess-exited)|: (command )?not found$",
    r"^make.*\*\*\*",
)


def node_sites() -> list[str]:
    """Where this interpreter's packages are, in the order in which it looks."""
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    return [path for path in sys.path if path in sites]


class Environment:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        self.scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(home)}))
        self.python = str(self.scripts / ("python.exe" if os.name == "nt" else "python"))
        self._constraints = home / "constraints.txt"

    def create(self) -> None:
        venv.create(self.home, symlinks=os.name == "posix")
        # A venv's own system-site-packages would skip the venv that the node may run in.
        lines = [f"import site; site.addsitedir({path!a})" for path in node_sites()]
        lines.append(f"import sys; sys.path.append({str(Path(kernelyard.__file__).parents[1])!a})")
        (self.site / "node.pth").write_text("\n".join(lines) + "\n")
        self._constraints.write_text(f"torch=={metadata.version('torch')}\n")
        # Without these, a build command would find the node's own scripts, and install into the node.
        for name, module in (("pip", "pip"), ("pip3", "pip"), ("pytest", "pytest")):
            (self.scripts / name).write_text(f'#!/bin/sh\nexec {shlex.quote(self.python)} -m {module} "$@"\n')
            (self.scripts / name).chmod(0o755)

    def variables(self) -> dict[str, str]:
        path = [str(self.scripts), os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]
        return {"PATH": os.pathsep.join(path), "VIRTUAL_ENV": str(self.home)}

    def install(self, requirements: Iterable[str], cwd: Path) -> None:
        if wanted := [line for line in map(str.strip, requirements) if _applies(line)]:
            self.pip_install(["--", *wanted], cwd)

    def pip_install(self, args: list[str], cwd: Path) -> None:
        self.run([self.python, "-m", "pip", "install", *args], cwd)

    def run(self, command: list[str] | str, cwd: Path) -> None:
        """Copies the output to standard error as it comes. A string is a shell command."""
        shown = without_credentials(command if isinstance(command, str) else shlex.join(command))
        print(f"$ {shown}", file=sys.stderr, flush=True)
        with subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env=self._build_variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            output = []
            for line in map(without_credentials, process.stdout or ()):
                output.append(line)
                print(line, end="", file=sys.stderr, flush=True)
        if process.returncode:
            raise BuildError(_cause(output) or f"`{shown}` ended with status {process.returncode}")
        if any(metadata.distributions(name="torch", path=[str(self.site)])):
            raise BuildError(f"`{shown}` installed a second torch; a job must use the node's")

    def _build_variables(self) -> dict[str, str]:
        defaults = {
            # Pip reads "0" as "do not isolate". An isolated build would fetch a torch of its own.
            "PIP_NO_BUILD_ISOLATION": "0",
            # Pip's cache of built wheels knows nothing of architectures.
            "PIP_NO_CACHE_DIR": "1",
            "PIP_NO_INPUT": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "LANGUAGE": "en",  # Errors are found by their English words.
        }
        constraints = f"{os.environ.get('PIP_CONSTRAINT', '')} {self._constraints.as_uri()}".strip()
        return defaults | dict(os.environ) | self.variables() | {"PIP_CONSTRAINT": constraints}


def _applies(line: str) -> bool:
    with suppress(InvalidRequirement):  # A path or a bare URL, which pip judges.
        requirement = Requirement(line)
        if requirement.name.lower() == "torch":
            print(f"The node's torch {metadata.version('torch')} stands in for torch", file=sys.stderr)
            return False
        try:
            return requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        except (KeyError, ValueError) as error:
            raise BuildError(f"the marker of the requirement {line!r} cannot be evaluated: {error}") from None
    return True


def _cause(output: list[str]) -> str:
    lines = [line.strip() for line in output]
    return next((line for pattern in _CAUSES for line in lines if re.search(pattern, line)), "")
