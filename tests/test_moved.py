from importlib import import_module

import pytest

from kernelyard import moved


@pytest.mark.parametrize("old", moved.MODULES)
def test_a_released_module_still_imports_with_todays_objects(old):
    was, now = (vars(import_module(f"kernelyard{name}")) for name in (old, moved.MODULES[old]))
    public = [name for name in now if not name.startswith("_")]
    assert public
    assert all(was[name] is now[name] for name in public)


def test_a_renamed_class_keeps_its_released_name():
    from kernelyard_service.board import Board

    from kernelyard_service.scheduling.placement import Placement

    assert Board is Placement
