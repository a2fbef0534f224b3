"""Builds a wheel that holds the compiled extension, and a find-links page for all the wheels beside it."""

import argparse
import base64
import csv
import hashlib
import html
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from urllib.parse import quote
from zipfile import ZIP_DEFLATED, ZipFile

from kernelyard.builder import PREBUILT_DIR, BuildError, Target, build_extension, default_target, project_gpu
from kernelyard.builder.project import build_project
from kernelyard.builder.targets import ARCH_VARIABLES
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.schema import Source

ROOT = Path(__file__).resolve().parent.parent


def copy_project(tree: Path) -> None:
    """In a copy, nothing left by another build can get into the wheel."""
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info", PREBUILT_DIR.name)
    for directory in ("src", "service"):
        shutil.copytree(ROOT / directory, tree / directory, ignore=leftovers)
    for file in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICEN[CS]E*")):
        shutil.copy(file, tree)


def build_ours(target: Target, tree: Path, out: Path) -> None:
    copy_project(tree)
    build_extension(target, out=tree / "src/kernelyard" / PREBUILT_DIR.name)
    # The library uses no Python API, so the wheel is tied to the platform alone.
    platform = f"--config-setting=--build-option=--plat-name={sysconfig.get_platform()}"
    flags = ["--quiet", "--wheel", platform, "--outdir", out]
    subprocess.run([sys.executable, "-m", "build", *flags, tree], check=True)


def build_theirs(project: Path, target: Target, tree: Path, out: Path) -> None:
    """As a job would build it, on a GPU of the target's newest architecture."""
    shutil.copytree(project, tree, symlinks=True)
    shutil.rmtree(tree / "build", ignore_errors=True)
    newest = target.archs[-1].replace("compute", "sm").rstrip("af" if target.backend == "cuda" else "")
    gpu = {"name": newest, "vendor": target.backend, "arch": newest, "memory_mib": None}
    os.environ["KERNELYARD_CACHE_DIR"] = str(tree.with_name("cache"))
    os.environ["KERNELYARD_BACKEND"] = target.backend
    os.environ[ARCH_VARIABLES[target.backend]] = ";".join(map(as_torch_names_it, target.archs))
    os.environ[project_gpu.VARIABLE] = json.dumps(gpu)
    pyproject = tree / "pyproject.toml"
    tables = tomllib.loads(pyproject.read_text("utf-8-sig")) if pyproject.exists() else {}
    source = Source(
        files={},
        requirements=tables.get("build-system", {}).get("requires", []),
        build=shlex.join(["pip", "wheel", "--verbose", "--no-deps", "--wheel-dir", str(out), "."]),
    )
    build_project(tree, source, "wheel")


def as_torch_names_it(arch: str) -> str:
    found = re.fullmatch(r"(sm|compute)_(\d+)(\d[af]?)", arch)
    return f"{found[2]}.{found[3]}{'+PTX' if found[1] == 'compute' else ''}" if found else arch


def local_label(target: Target) -> str:
    """Such as rocm7.2 or cu130, as PyTorch's own."""
    version = find_toolkit(target.backend).version()
    return f"rocm{version}" if target.backend == "rocm" else f"cu{version.replace('.', '')}"


def add_label(wheel: Path, label: str, out: Path) -> None:
    """Copies it to `out` under a local version. Afterwards, since each build backend has its own way."""
    name, old, *tags = wheel.name.split("-")
    new = f"{old}.{label}" if "+" in old else f"{old}+{label}"
    with ZipFile(wheel) as source, ZipFile(out / "-".join([name, new, *tags]), "w", ZIP_DEFLATED) as copy:
        record = io.StringIO()
        for member in source.infolist():
            content = source.read(member)
            folder, slash, rest = member.filename.partition("/")
            if folder.endswith((f"-{old}.dist-info", f"-{old}.data")):
                member.filename = folder.replace(f"-{old}.", f"-{new}.") + slash + rest
            if folder.endswith(".dist-info") and rest == "RECORD":
                record_name = member.filename
                continue
            if folder.endswith(".dist-info") and rest == "METADATA":
                content = re.sub(rb"(?m)^Version: \S+", f"Version: {new}".encode(), content, count=1)
            copy.writestr(member, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            if not member.is_dir():
                csv.writer(record).writerow([member.filename, f"sha256={digest}", len(content)])
        copy.writestr(record_name, f"{record.getvalue()}{record_name},,\n")


def write_page(out: Path) -> Path:
    links = [
        f'<a href="{quote(wheel.name)}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}">'
        f"{html.escape(wheel.name)}</a><br>\n"
        for wheel in sorted(out.glob("*.whl"))
    ]
    page = out / "index.html"
    page.write_text("<!DOCTYPE html>\n<title>Wheels</title>\n" + "".join(links))
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "rocm"], help="default: the installed PyTorch's")
    parser.add_argument("--arch", action="append", default=[], help="default: as for `kernelyard build`")
    parser.add_argument("--project", type=Path, help="a project of your own, in place of Kernelyard")
    parser.add_argument("--out", type=Path, help="default: dist/ in the project")
    options = parser.parse_args()
    if options.project and not options.project.is_dir():
        parser.error(f"--project: {options.project} is not a directory")
    out = options.out or (options.project or ROOT) / "dist"

    with tempfile.TemporaryDirectory() as scratch:
        tree, unlabelled = Path(scratch, "tree"), Path(scratch, "wheels")
        try:
            target = default_target(options.backend, options.arch)
            label = local_label(target)
            if options.project:
                build_theirs(options.project, target, tree, unlabelled)
            else:
                build_ours(target, tree, unlabelled)
        except BuildError as error:
            sys.exit(str(error))
        out.mkdir(parents=True, exist_ok=True)
        for wheel in unlabelled.iterdir():
            add_label(wheel, label, out)
    print(f"Built for {', '.join(target.archs)}. The wheels are listed in {write_page(out)}")


if __name__ == "__main__":
    main()
