"""Which of this project's own tests are run on which GPU."""

from types import SimpleNamespace

import pytest

from tests import conftest

MARKS = {
    "any": [pytest.mark.gpu],
    "nvidia": [pytest.mark.gpu, pytest.mark.nvidia],
    "nvcc": [pytest.mark.nvcc],
    "large": [pytest.mark.gpu(memory_gib=11)],
}


@pytest.mark.parametrize(
    ("vendor", "memory_mib", "has_nvcc", "left_out"),
    [
        ("cuda", 81_559, False, []),
        ("rocm", 196_592, False, ["nvidia", "nvcc"]),
        ("rocm", 8176, True, ["nvidia", "large"]),
    ],
)
def test_what_is_not_for_this_gpu_is_deselected(request, monkeypatch, vendor, memory_mib, has_nvcc, left_out):
    monkeypatch.setattr(conftest, "the_gpu", lambda: SimpleNamespace(vendor=vendor, memory_mib=memory_mib))
    monkeypatch.setattr(conftest, "available", lambda need: has_nvcc)
    items = [
        pytest.Function.from_parent(request.node.parent, name=name, callobj=lambda: None) for name in MARKS
    ]
    for item in items:
        for mark in MARKS[item.name]:
            item.add_marker(mark)
    deselected = []
    hook = SimpleNamespace(pytest_deselected=lambda items: deselected.extend(items))
    conftest.pytest_collection_modifyitems(SimpleNamespace(hook=hook), items)
    assert [item.name for item in deselected] == left_out
    assert [item.name for item in items] == [name for name in MARKS if name not in left_out]
