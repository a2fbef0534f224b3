import runpy
import shutil
import venv

import pytest

from tests.packaging.commands import ROOT


@pytest.fixture
def create_venv(tmp_path):
    """The first step of the README's `make`, in a checkout at `tmp_path`."""
    (tmp_path / "scripts").mkdir()
    return runpy.run_path(shutil.copy(ROOT / "scripts/setup_venv.py", tmp_path / "scripts"))["create"]


def test_make_leaves_the_readers_own_venv_alone(tmp_path, create_venv):
    (package := tmp_path / ".venv/lib/python3.99/site-packages/torch").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").touch()
    with pytest.raises(SystemExit, match="another version of Python"):
        create_venv()
    assert package.exists()


@pytest.mark.slow
def test_make_finishes_a_venv_that_was_left_without_pip(tmp_path, create_venv):
    venv.create(tmp_path / ".venv", symlinks=True)
    create_venv()
    assert (tmp_path / ".venv/bin/pip").exists()
