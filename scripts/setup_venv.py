"""Makes the checkout's .venv, with the pinned packages and the PyTorch of the Python that runs this.

It needs only the standard library, and does nothing when .venv is up to date.
"""

import argparse
import shutil
import site
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PACKAGES = VENV / "lib/python{}.{}/site-packages".format(*sys.version_info)


def create() -> None:
    """Starts afresh when another Python has become the active one, or this one has gained PyTorch."""
    if Path(sys.prefix).resolve() == VENV.resolve():
        return
    # --system-site-packages would skip the active Python if that is itself a venv.
    borrowed = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    lines = [f"import site; site.addsitedir({path!r})" for path in borrowed if find_spec("torch")]
    checkout = [str(ROOT / "src"), str(ROOT / "service")]  # Ahead of a Kernelyard that is installed there.
    text = "\n".join([f"# Made from {sys.prefix}", *checkout, *lines, ""])
    link = PACKAGES / "zz_active_python.pth"
    if link.exists() and link.read_text() == text:
        return
    if any(VENV.glob(f"lib/*/site-packages/{link.name}")):  # Only one that was made here is ever removed.
        shutil.rmtree(VENV, ignore_errors=True)
    elif (VENV / "pyvenv.cfg").exists() and not PACKAGES.exists():
        sys.exit(f"{VENV} belongs to another version of Python. Activate it, or move it away.")
    if not (PACKAGES / "pip").exists():  # Also after a first try that was interrupted, or lacked ensurepip.
        venv.create(VENV, symlinks=True, with_pip=True)
    link.write_text(text)


def importable(module: str) -> bool:
    check = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec({module!r}))"
    return subprocess.run([VENV / "bin/python", "-c", check]).returncode == 0


def install(source: Path, *arguments: str | Path) -> None:
    """Runs pip, unless it has succeeded since `source` last changed."""
    stamp = VENV / f".installed-{source.name}"
    if stamp.exists() and stamp.read_bytes() == source.read_bytes():
        return
    print(f"Installing {source.relative_to(ROOT)} into .venv", file=sys.stderr)
    if subprocess.run(
        [VENV / "bin/python", "-m", "pip", "install", *arguments], stdout=sys.stderr
    ).returncode:
        sys.exit(f"pip could not install {source.relative_to(ROOT)}")
    stamp.write_bytes(source.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triton", action="store_true", help="also install Triton, if there is none")
    parser.add_argument("--no-project", action="store_true", help="leave out Kernelyard itself")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"Kernelyard needs Python 3.11 or later, and {sys.executable} is older. Set PYTHON.")

    create()
    pins = ROOT / "pins"
    install(pins / "packages.txt", "-r", pins / "packages.txt")
    for module in ["torch", "triton"] if options.triton else ["torch"]:
        if not importable(module):
            install(pins / f"{module}.txt", "-r", pins / f"{module}.txt")
    if not options.no_project:
        # With its dependencies, pip would replace a vendor's pre-release of PyTorch.
        install(ROOT / "pyproject.toml", "--no-deps", "--editable", ROOT)


if __name__ == "__main__":
    main()
