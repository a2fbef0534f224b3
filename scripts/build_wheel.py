"""Builds a wheel that holds the compiled extension, and a find-links page for all the wheels beside it."""

import argparse
import hashlib
import html
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from urllib.parse import quote

from kernelyard.builder import PREBUILT_DIR, Build, BuildError, build_extension, default_target

ROOT = Path(__file__).resolve().parent.parent


def copy_project(tree: Path) -> None:
    """The version is changed in a copy, where nothing left by another build can get into the wheel."""
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info", PREBUILT_DIR.name)
    for directory in ("src", "service"):
        shutil.copytree(ROOT / directory, tree / directory, ignore=leftovers)
    for file in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICEN[CS]E*")):
        shutil.copy(file, tree)


def label_version(pyproject: Path, build: Build) -> None:
    """Appends +rocm7.2 or +cu130, as PyTorch does. The file's name and its metadata both come from here."""
    version = build.toolkit_version
    label = f"rocm{version}" if build.backend == "rocm" else f"cu{version.replace('.', '')}"
    text = re.sub(r'^(version = "[^"]+)', rf"\1+{label}", pyproject.read_text(), count=1, flags=re.MULTILINE)
    pyproject.write_text(text)


def write_page(out: Path) -> Path:
    links = [
        f'<a href="{quote(wheel.name)}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}">'
        f"{html.escape(wheel.name)}</a><br>\n"
        for wheel in sorted(out.glob("kernelyard-*.whl"))
    ]
    page = out / "index.html"
    page.write_text("<!DOCTYPE html>\n<title>Kernelyard wheels</title>\n" + "".join(links))
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "rocm"], help="default: the installed PyTorch's")
    parser.add_argument("--arch", action="append", default=[], help="default: as for `kernelyard build`")
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        copy_project(tree)
        try:
            target = default_target(options.backend, options.arch)
            build = build_extension(target, out=tree / "src/kernelyard" / PREBUILT_DIR.name)
        except BuildError as error:
            sys.exit(str(error))
        label_version(tree / "pyproject.toml", build)
        # The library uses no Python API, so the wheel is tied to the platform alone.
        platform = f"--config-setting=--build-option=--plat-name={sysconfig.get_platform()}"
        flags = ["--quiet", "--wheel", platform, "--outdir", options.out]
        subprocess.run([sys.executable, "-m", "build", *flags, tree], check=True)
    print(f"Built for {', '.join(build.archs)}. The wheels are listed in {write_page(options.out)}")


if __name__ == "__main__":
    main()
