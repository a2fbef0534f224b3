"""A project's own Python environment: a light layer over the node's packages, which it never changes."""

import os
import re
import shlex
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import threading
import venv
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

import kernelyard
from kernelyard.builder import project_gpu
from kernelyard.builder.cache import build_once, cache_entry, cache_key, content_digest
from kernelyard.builder.project_errors import cause
from kernelyard.builder.project_inputs import source_files
from kernelyard.errors import BuildError
from kernelyard.sources.credentials import without_credentials

_DRAIN_S = 2


def node_sites() -> list[str]:
    """Where this interpreter's packages are, in the order in which it looks."""
    sites = [*site.getsitepackages(), site.getusersitepackages()]
    return [path for path in sys.path if path in sites]


class Environment:
    """`build_variables` are added to those of every command. `key` is all that an installation depends on."""

    def __init__(self, home: Path, build_variables: dict[str, str] | None = None, key: str = "") -> None:
        self.home = home
        self._added, self._key = build_variables or {}, key
        self._packages: Environment | None = None
        self._linked: list[Path] = []
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        self.scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(home)}))
        self.python = str(self.scripts / ("python.exe" if os.name == "nt" else "python"))
        self._constraints = home / "constraints.txt"

    def create(self) -> None:
        venv.create(self.home, symlinks=os.name == "posix")
        # A venv's own system-site-packages would skip the venv that the node may run in.
        lines = [f"import site; site.addsitedir({path!a})" for path in node_sites()]
        lines.append(f"import sys; sys.path.append({str(Path(kernelyard.__file__).parents[1])!a})")
        shutil.copyfile(project_gpu.__file__, self.site / "_kernelyard_gpu.py")
        lines.append("import _kernelyard_gpu; _kernelyard_gpu.install()")
        (self.site / "node.pth").write_text("\n".join(lines) + "\n")
        self._constraints.write_text(f"torch=={metadata.version('torch')}\n")
        # Without these, a build command would find the node's own scripts, and install into the node.
        for name, module in (("pip", "pip"), ("pip3", "pip"), ("pytest", "pytest")):
            (self.scripts / name).write_text(f'#!/bin/sh\nexec {shlex.quote(self.python)} -m {module} "$@"\n')
            (self.scripts / name).chmod(0o755)

    def variables(self) -> dict[str, str]:
        return self._activated(os.environ.get("PATH", os.defpath))

    def _activated(self, path: str) -> dict[str, str]:
        folders = [str(self.scripts), path, sysconfig.get_path("scripts")]
        return {"PATH": os.pathsep.join(folders), "VIRTUAL_ENV": str(self.home)}

    def install(self, requirements: Iterable[str], cwd: Path) -> None:
        """Pip runs once for each list, in an environment of the cache's. This one links to its files."""
        if not (wanted := [line for line in map(str.strip, requirements) if _applies(line)]):
            return
        self._key = cache_key(self._key, wanted, _local_digest(wanted, cwd))
        packages = Environment(cache_entry("packages", self._key), self._added)

        def build(_: Path) -> None:
            packages.create()
            if self._packages:
                packages._link(self._packages)
            packages.pip_install(["--", *wanted], cwd)

        build_once(packages.home, build)
        self._link(packages)

    def _link(self, packages: "Environment") -> None:
        """In place of those linked before, of which pip may have replaced some."""
        for file in self._linked:
            file.unlink(missing_ok=True)
        for folder in sorted({file.parent for file in self._linked}, reverse=True):
            with suppress(OSError):  # An empty one would pass for a package.
                folder.rmdir()
        self._packages, self._linked = packages, []
        for name in source_files(packages.home):
            original, file = packages.home / name, self.home / name
            if len(name.parts) == 1 or os.path.lexists(file):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            if original.parent == packages.scripts and (text := original.read_bytes()).startswith(b"#!"):
                file.write_bytes(text.replace(bytes(packages.scripts), bytes(self.scripts)))
                shutil.copymode(original, file)
            else:
                try:
                    file.hardlink_to(original)
                except OSError:  # Not every file system has hard links.
                    shutil.copy2(original, file, follow_symlinks=False)
            self._linked.append(file)

    def pip_install(self, args: list[str], cwd: Path) -> None:
        self.run([self.python, "-m", "pip", "install", *args], cwd)

    def run(self, command: list[str] | str, cwd: Path) -> None:
        """Copies the output to standard error as it comes. A string is a shell command."""
        shown = without_credentials(command if isinstance(command, str) else shlex.join(command))
        print(f"$ {shown}", file=sys.stderr, flush=True)
        process = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env=self._build_variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        output: list[str] = []
        # What the command leaves in the background keeps the pipe open, so its end cannot be waited for.
        copier = threading.Thread(target=_copy_output, args=(process, output), daemon=True)
        copier.start()
        try:
            process.wait()
        finally:
            with suppress(AttributeError, OSError):
                os.killpg(process.pid, signal.SIGKILL)
        copier.join(_DRAIN_S)
        if process.returncode:
            raise BuildError(
                cause("".join(output), cwd) or f"`{shown}` ended with status {process.returncode}"
            )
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
        variables = defaults | dict(os.environ) | self._added
        return (
            variables | self._activated(variables.get("PATH", os.defpath)) | {"PIP_CONSTRAINT": constraints}
        )


def _copy_output(process: "subprocess.Popen[str]", output: list[str]) -> None:
    assert process.stdout
    with process.stdout:
        for line in process.stdout:
            output.append(without_credentials(line))
            print(output[-1], end="", file=sys.stderr, flush=True)


def _local_digest(requirements: list[str], tree: Path) -> str:
    """Of the files that requirements or pip's variables name, such as a wheel that the source carries."""
    words = [word for line in requirements for word in [line, *re.split(r"[\s\[;@]|file:(?://)?", line)]]
    names = [word for word in words if re.search(r"[./]", word)]
    for variable in ("PIP_FIND_LINKS", "PIP_CONSTRAINT", "PIP_REQUIREMENT"):
        names += os.environ.get(variable, "").split()
    files = []
    for path in (tree / name for name in names if os.access(tree / name, os.F_OK)):
        if path.resolve().is_relative_to(tree.resolve()):
            files += [path / name for name in source_files(path)] if path.is_dir() else [path]
    return content_digest(filter(Path.is_file, files))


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
