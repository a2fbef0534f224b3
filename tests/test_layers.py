"""Imports go one way."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1] / "src/kernelyard"
# Each may import only those before it.
LAYERS = """
moved schema errors settings timing sources report client gpus builder kernels ops suites worker run
tasks node released kernelyard_service cli
"""


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if name[0].startswith("kernelyard") and name != ["kernelyard"]:
                    yield name[1] if name[0] == "kernelyard" else name[0]


def test_no_part_imports_one_above_it():
    layers = LAYERS.split()
    for path in set(ROOT.rglob("*.py")) - set(ROOT.glob("__*__.py")):
        own = layers.index(path.relative_to(ROOT).parts[0].removesuffix(".py"))
        assert not [part for part in imported_parts(path) if layers.index(part) > own], path


def test_only_workers_import_torch():
    script = "import sys, kernelyard.cli, kernelyard_service.server; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
