"""Builds projects as a job's worker does."""

import os
import subprocess
import zipfile

import pytest

from kernelyard.builder.project import build_project
from kernelyard.schema import Source
from tests.sources.trees import write


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    """The only packages that pip can find."""
    directory = tmp_path / "wheels"
    directory.mkdir()
    for name, version, needs in [("helper", 1, "torch"), ("picky", 1, "torch==99"), ("torch", 99, "pip")]:
        with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            wheel.writestr(f"{name}.py", "import sys\ndef main(): print(sys.prefix)")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\nhelp = {name}:main")
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: {needs}\n"
            wheel.writestr(f"{info}/METADATA", about)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_FIND_LINKS", str(directory))
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path / "a cache"))


def build(tree, files, digest="digest", **options):
    return build_project(write(tree, files), Source(files=files, **options), digest)


def run(project, tree, code):
    command = [project.python, "-c", code]
    return subprocess.check_output(command, cwd=tree, env=os.environ | project.env, text=True).strip()
