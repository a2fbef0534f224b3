import sys

import pytest

from kernelyard.errors import DeviceError
from kernelyard.gpus import amd
from kernelyard.gpus.vendor import Clocks, Usage
from tests.gpus.fake_amdsmi import Card, FakeAmdSmi, process

A, B, C = "GPU-aa00000000000001", "GPU-ab00000000000002", "GPU-cc00000000000003"


@pytest.fixture
def cards():
    """amdsmi lists A, B, C; the runtime numbers them B, C, A."""
    return [Card(A, 4, 128), Card(B, 2, 136), Card(C, 3, 144)]


@pytest.fixture
def smi(cards, tmp_path, monkeypatch):
    for prefix in ("ROCR", "HIP", "CUDA"):
        monkeypatch.delenv(f"{prefix}_VISIBLE_DEVICES", raising=False)
    for card in cards:
        (tmp_path / f"renderD{card.drm_render}").touch()
    monkeypatch.setattr(amd, "DRI", tmp_path)
    monkeypatch.setitem(sys.modules, "amdsmi", FakeAmdSmi(cards))
    return amd.AmdSmi()


def uuids(smi):
    return [device.uuid for device in smi.devices()]


def test_describes_a_card(smi, tmp_path):
    assert smi.devices()[1].model_dump() == {
        "uuid": B,
        "name": "AMD Instinct MI355X",
        "vendor": "rocm",
        "arch": "gfx950",
        "index": 1,
        "driver": "6.14.14",
        "memory_mib": 294896,
        "cache_mib": 256,
        "theoretical_gbps": None,
        "render_node": str(tmp_path / "renderD136"),
        "peaks": {},
    }


@pytest.mark.parametrize(
    ("arch", "caches_kb", "cache_mib"),
    [("gfx942", {2: 4096}, 256), ("gfx1100", {2: 6144, 3: 98304}, 96), ("gfx90a", {2: 8192}, None)],
)
def test_last_level_cache(smi, cards, arch, caches_kb, cache_mib):
    cards[0].arch, cards[0].caches_kb = arch, caches_kb
    assert smi.devices()[0].cache_mib == cache_mib


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [A, B, C]),
        ({"ROCR": "0"}, [B]),
        ({"ROCR": " 2 , gpu-CC"}, [A, C]),
        ({"ROCR": "GPU-a"}, []),
        ({"ROCR": "0,7,1"}, [B]),
        ({"ROCR": "0,0,1"}, [B]),
        ({"ROCR": ""}, []),
        ({"HIP": "0,0,1"}, [B, C]),
        ({"HIP": "-1"}, []),
        ({"HIP": A}, [A]),
        ({"CUDA": "2"}, [A]),
        ({"HIP": "1", "CUDA": "2"}, [C]),
        ({"ROCR": "2,1", "HIP": "0"}, [A]),
        ({"ROCR": "2", "HIP": "2"}, []),
    ],
)
def test_visibility_variables(smi, monkeypatch, variables, expected):
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    assert uuids(smi) == expected


def test_a_container_numbers_only_the_gpus_that_it_was_given(smi, tmp_path, monkeypatch):
    (tmp_path / "renderD136").unlink()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert uuids(smi) == [C]


def test_says_why_when_no_gpu_can_be_opened(smi, tmp_path, caplog):
    for node in tmp_path.iterdir():
        node.unlink()
    assert smi.devices() == []
    assert "render group" in caplog.text


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        (["GPU-ABC", "GPU-0000000000000000", "GPU-N/A"], ["GPU-0000000000000abc", "0", "1"]),
        ([A, A, C], ["2", "0", C]),
    ],
)
def test_a_gpu_without_a_uuid_of_its_own_goes_by_its_number(smi, cards, reported, expected):
    for card, hip_uuid in zip(cards, reported, strict=True):
        card.hip_uuid = hip_uuid
    assert uuids(smi) == expected


def test_an_idle_card_uses_nothing(smi, cards):
    cards[0].processes = [process(41, 44 << 10)]  # At work on another GPU.
    assert smi.usage(smi.devices()[0]) == Usage(0, 0, {})


def test_a_busy_card(smi, cards):
    cards[0].activity, cards[0].used_mb = 97, 1283
    cards[0].processes = [process(41, 1000 << 20), process(42, 0, cu_occupancy=4)]
    assert smi.usage(smi.devices()[0]) == Usage(97, 1000, {41: 1000, 42: None})


def test_what_the_driver_does_not_give_is_none(smi, cards):
    cards[0].name = cards[0].activity = "N/A"
    cards[0].unsupported = {"driver", "cache", "processes", "clocks", "metrics"}
    device = smi.devices()[0]
    assert (device.name, device.driver) == ("AMD gfx950", None)
    assert smi.usage(device) == Usage(None, 0, None)
    assert smi.clocks(device) == Clocks(None, None, ())


def test_a_card_that_does_not_answer_is_an_error(smi, cards):
    device = smi.devices()[0]
    cards[0].unsupported = {"activity", "memory"}
    with pytest.raises(DeviceError, match=A):
        smi.usage(device)
    with pytest.raises(DeviceError, match="GPU-gone"):
        smi.clocks(device.model_copy(update={"uuid": "GPU-gone"}))


def test_throttling_is_a_counter_that_rose_just_now(smi, cards, monkeypatch):
    device = smi.devices()[0]
    assert smi.clocks(device) == Clocks(2400, 2000, ())
    cards[0].metrics["ppt_residency_acc"] += 1
    assert smi.clocks(device).throttled == ("power cap",)
    assert smi.clocks(device).throttled == ()
    cards[0].metrics["ppt_residency_acc"] += 1
    monkeypatch.setattr(amd, "THROTTLE_WINDOW_S", -1)
    assert smi.clocks(device).throttled == ()


@pytest.mark.parametrize("module", [None, FakeAmdSmi([], driver_loaded=False)])
def test_no_module_or_no_driver_means_no_gpus(monkeypatch, caplog, module):
    monkeypatch.setitem(sys.modules, "amdsmi", module)
    assert amd.AmdSmi().devices() == []
    assert not caplog.text


def test_a_missing_library_prints_nothing(tmp_path, monkeypatch, capsys):
    (tmp_path / "amdsmi.py").write_text(
        "print('Unable to find libamd_smi.so')\nraise KeyError('libamd_smi.so')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "amdsmi", raising=False)
    assert amd.AmdSmi().devices() == []
    assert capsys.readouterr() == ("", "")


def test_an_old_amdsmi_is_named(monkeypatch, caplog):
    monkeypatch.delattr(FakeAmdSmi, "amdsmi_get_gpu_enumeration_info")
    monkeypatch.setitem(sys.modules, "amdsmi", FakeAmdSmi([]))
    assert amd.AmdSmi().devices() == []
    assert "ROCm 6.4" in caplog.text
