from importlib import import_module
from pkgutil import resolve_name

import pytest

from kernelyard import moved


@pytest.mark.parametrize("old", moved.MODULES)
def test_a_released_module_still_imports_with_todays_objects(old):
    was, now = (vars(import_module(f"kernelyard{name}")) for name in (old, moved.MODULES[old]))
    public = [name for name in now if not name.startswith("_") and name not in moved.APART.get(old, {})]
    assert public
    assert all(was[name] is now[name] for name in public)


def test_a_renamed_class_keeps_its_released_name():
    from kernelyard_service.board import Board

    from kernelyard_service.scheduling.placement import Placement

    assert Board is Placement


@pytest.mark.parametrize(
    ("released", "today"),
    [
        (".run.side:BaselineBroken", ".tasks.suite.verdict:BaselineBroken"),
        (".worker.checking:ReferenceFailed", ".worker.checks.reference:SuiteFailed"),
        (".worker.checking:any_unwritten", ".worker.checks.tensors:any_unwritten"),
        (".worker.compare:real", ".worker.checks.tensors:plain"),
        (".run.verdict:judge", ".released.suites:judge"),
        ("_service.api.access:give_cookie", "_service.access.http:give_owners_cookie"),
        ("_service.api.access:take_cookie", "_service.access.http:end_cookie"),
    ],
)
def test_a_name_that_left_its_module_is_still_found_there(released, today):
    assert resolve_name(f"kernelyard{released}") is resolve_name(f"kernelyard{today}")


def test_the_commands_that_moved_can_be_called_where_they_were(capsys, monkeypatch):
    monkeypatch.setenv("KERNELYARD_TOKEN", "t" * 32)
    resolve_name("kernelyard.cli.service:token")()
    assert capsys.readouterr().out == "t" * 32 + "\n"
    resolve_name("kernelyard.cli.machine:doctor")()
    assert "PyTorch" in capsys.readouterr().out
