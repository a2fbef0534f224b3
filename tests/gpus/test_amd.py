import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import yaml

from kernelyard.errors import DeviceError, Refused
from kernelyard.gpus import Inventory, Leases, amd, kfd, match, pinning
from kernelyard.gpus.vendor import Clocks, Usage
from kernelyard.settings import Settings
from tests.gpus import fake_nvml
from tests.gpus.fake_amdsmi import FakeAmdSmi, install
from tests.gpus.fake_kfd import RELEASES, Card, integrated, radeon
from tests.packaging.commands import ROOT

A, B, C = "GPU-aa00000000000001", "GPU-ab00000000000002", "GPU-cc00000000000003"

every_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return partial(install, tmp_path, monkeypatch)


@pytest.fixture
def cards():
    """amdsmi lists A, B, C; the runtime numbers them B, C, A."""
    places = {A: (10, 128), B: (2, 136), C: (3, 144)}
    return [Card(int(uuid.removeprefix("GPU-"), 16), *place) for uuid, place in places.items()]


@pytest.fixture
def smi(machine, cards):
    return machine(cards, "6.4")


@pytest.fixture
def settings(tmp_path):
    return Settings(lease_dir=tmp_path / "leases")


def uuids():
    return [gpu.uuid for gpu in Inventory().gpus]


def usages():
    inventory = Inventory()
    return [inventory.usage(gpu) for gpu in inventory.gpus]


def hold(leases):
    return leases.hold(match("auto", leases.inventory.devices), "a test", pytest.fail)


def test_describes_a_card(smi):
    assert Inventory().gpus[1].model_dump(exclude_defaults=True) == {
        "uuid": B,
        "name": "AMD Instinct MI355X",
        "vendor": "rocm",
        "arch": "gfx950",
        "index": 1,
        "driver": "6.14.14",
        "memory_mib": 294896,
        "cache_mib": 256,
        "render_node": str(kfd.DRI / "renderD136"),
    }


@pytest.mark.parametrize(
    ("version", "caches_kb", "arch", "cache_mib"),
    [
        (90402, {2: 4096}, "gfx942", 256),
        (110000, {2: 6144, 3: 98304}, "gfx1100", 96),
        (90010, {2: 8192}, "gfx90a", None),
    ],
)
def test_architecture_and_last_level_cache(machine, version, caches_kb, arch, cache_mib):
    machine([Card(1, 1, 128, gfx_target_version=version, caches_kb=caches_kb)])
    assert [(gpu.arch, gpu.cache_mib) for gpu in Inventory().gpus] == [(arch, cache_mib)]


def test_kernels_are_built_for_the_architecture_that_the_runtime_is_told(machine, monkeypatch):
    machine([radeon(gfx_target_version=100301), integrated()])
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert [gpu.arch for gpu in Inventory().gpus] == ["gfx1030"]


@every_release
@pytest.mark.parametrize("serials", [(0xABC, 0xDEF, 2**64 - 1), (7, 7, 9)], ids=["boards", "partitions"])
@pytest.mark.parametrize("withheld", [False, True])
def test_pinning_shows_the_runtime_the_leased_card_alone(machine, cards, release, serials, withheld):
    for card, serial in zip(cards, serials, strict=True):
        card.serial = serial
    cards.append(Card(5, 1, 152, withheld=withheld))
    driver = machine(cards, release).driver
    seen = [driver.seen_by_runtime(pinning(gpu)["ROCR_VISIBLE_DEVICES"]) for gpu in Inventory().gpus]
    assert seen == [[card] for card in cards if not card.withheld]


@pytest.mark.parametrize(("selector", "count"), [(C, 1), ("cpu", 0)])
def test_pytorch_counts_the_gpus_that_pinning_leaves(smi, monkeypatch, selector, count):
    for name, value in pinning(match(selector, Inventory().devices)[0]).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.version, "hip", "7.2")
    assert len(torch.cuda._parse_visible_devices()) == count


def test_a_gpu_without_a_uuid_of_its_own_goes_by_its_number(machine):
    machine([radeon(0, 3, 128), radeon(0xABC, 1, 129), radeon(0, 2, 130)])
    assert uuids() == ["2", "GPU-0000000000000abc", "1"]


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
def test_visibility_variables(smi, monkeypatch, caplog, variables, expected):
    for prefix, value in variables.items():
        monkeypatch.setenv(f"{prefix}_VISIBLE_DEVICES", value)
    assert uuids() == expected
    on_purpose = {"", "-1"} & set(variables.values())
    assert ("No GPU matches" in caplog.text) == (not expected and not on_purpose)


def test_a_container_numbers_only_the_gpus_that_it_was_given(smi, monkeypatch):
    (kfd.DRI / "renderD136").unlink()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert uuids() == [C]


@every_release
def test_a_process_counts_only_where_it_has_a_queue_or_memory(machine, cards, release):
    smi = machine(cards, release)
    cards[0].activity = 97
    smi.driver.start(40)  # It has only opened the GPUs.
    smi.driver.start(41, cards[0], 1000)
    smi.driver.start(42, cards[0], 0)
    smi.driver.start(43, cards[1], 100, queue=False)
    smi.driver.start(44, cards[2], 6, queue=False)
    assert len(smi.amdsmi_get_gpu_process_list(cards[2])) == 5
    assert usages() == [Usage(97, 1000, {41: 1000, 42: None}), Usage(0, 100, {43: 100}), Usage(0, 6, {})]


@pytest.mark.parametrize("folder", ["41/context_1", "pid:41-id:1"])
def test_a_processs_further_contexts_count(smi, cards, folder):
    smi.driver.start(41, cards[0], 8, folder=folder)
    assert usages()[0].processes == {41: 8}


@every_release
def test_a_process_that_has_ended_frees_the_gpu(machine, cards, settings, release):
    smi, leases = machine(cards, release), Leases(settings)
    smi.driver.start(4_000_000, cards[0], 1000)
    assert smi.amdsmi_get_gpu_process_list(cards[0])
    assert leases.statuses()[0].reason == "in use by process 4000000"
    smi.driver.end(4_000_000)
    assert bool(smi.amdsmi_get_gpu_process_list(cards[0])) == (release == "newest")
    assert leases.statuses()[0].idle


def test_a_process_that_kfd_has_yet_to_clean_up_is_no_neighbour(smi, cards, monkeypatch):
    monkeypatch.setattr(kfd, "in_container", lambda: False)
    with subprocess.Popen(["true"]) as ended:
        smi.driver.start(ended.pid, cards[0], 1000)
    smi.driver.start(os.getpid(), cards[0], 200)
    assert usages()[0] == Usage(0, 1200, {os.getpid(): 200})


def test_threads_take_turns_in_amdsmi(smi):
    inventory, smi.delay_s = Inventory(), 0.002
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(inventory.usage, inventory.gpus * 2)) == [Usage(0, 0, {})] * 6
    assert max(smi.calls_at_once) == 1


@pytest.mark.parametrize("version", [110000, 120001])
def test_a_radeon_that_reads_busy_under_a_resting_context(machine, settings, monkeypatch, version):
    card = radeon(gfx_target_version=version)
    smi = machine([card])
    with hold(Leases(settings)) as outer:
        smi.driver.start(os.getpid(), card, 200)
        assert smi.amdsmi_get_gpu_activity(card)["gfx_activity"] == 100
        monkeypatch.setenv(*outer.environment().popitem())
        leases = Leases(settings)
        with hold(leases) as inner:
            assert leases.busy_reason(inner) is None
            smi.driver.start(4_000_000, card, 200)
            assert leases.busy_reason(inner) == "in use by process 4000000"


@every_release
def test_a_desktop_uses_its_card_and_not_the_integrated_gpu(machine, settings, release):
    card = radeon(node=2, used_mb=900, display=True)
    driver = machine([integrated(node=1), card], release).driver
    leases = Leases(settings)
    with hold(leases) as lease:
        assert driver.seen_by_runtime(lease.device.uuid) == [card]
    assert [gpu.arch for gpu in leases.inventory.gpus] == ["gfx1100"]


@pytest.mark.parametrize(
    ("fields", "setting"),
    [({"used_mb": 900}, "IDLE_MEMORY_MIB"), ({"activity": 40, "display": True}, "IDLE_UTILIZATION")],
)
def test_a_card_that_is_busy_with_graphics_names_the_setting(machine, settings, fields, setting):
    machine([radeon(**fields), integrated()])
    assert f"KERNELYARD_{setting}" in Leases(settings).statuses()[0].reason


def test_compose_passes_on_the_settings_that_a_desktop_needs():
    passed = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["rocm"]["environment"]
    idleness = {"KERNELYARD_IDLE_MEMORY_MIB", "KERNELYARD_IDLE_UTILIZATION"}
    assert {*idleness, "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"} <= set(passed)


def test_an_integrated_gpu_is_used_when_it_is_the_only_one_in_sight(machine, monkeypatch):
    machine([radeon(), integrated()])
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert [(gpu.uuid, gpu.arch) for gpu in Inventory().gpus] == [("1", "gfx1036")]


def test_what_the_driver_does_not_give_is_none(smi, cards):
    cards[0].name = cards[0].activity = "N/A"
    cards[0].unsupported = {"driver", "cache", "clocks", "metrics"}
    smi.driver.proc.rmdir()
    inventory = Inventory()
    device = inventory.gpus[0]
    assert (device.name, device.driver) == ("AMD gfx950", None)
    assert inventory.usage(device) == Usage(None, 0, None)
    assert inventory.clocks(device) == Clocks(None, None, ())


def test_a_card_that_does_not_answer_is_an_error(smi, cards):
    vendor = amd.AmdSmi()
    device = vendor.devices()[0]
    cards[0].unsupported = {"activity", "memory"}
    with pytest.raises(DeviceError, match=A):
        vendor.usage(device)
    with pytest.raises(DeviceError, match="GPU-gone"):
        vendor.clocks(device.model_copy(update={"uuid": "GPU-gone"}))


def test_throttling_is_a_counter_that_rose_just_now(smi, cards, monkeypatch):
    inventory = Inventory()
    device = inventory.gpus[0]
    assert inventory.clocks(device) == Clocks(2400, 2000, ())
    cards[0].metrics["ppt_residency_acc"] += 1
    assert inventory.clocks(device).throttled == ("power cap",)
    assert inventory.clocks(device).throttled == ()
    cards[0].metrics["ppt_residency_acc"] += 1
    monkeypatch.setattr(amd, "THROTTLE_WINDOW_S", -1)
    assert inventory.clocks(device).throttled == ()


def without_its_library(smi, monkeypatch):
    folder = kfd.DEVICE.parent
    (folder / "amdsmi.py").write_text("print('Unable to find it')\nraise KeyError('libamd_smi.so')")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "amdsmi")


FAULTS = {
    "ModuleNotFoundError": lambda smi, patch: patch.setitem(sys.modules, "amdsmi", None),
    "libamd_smi.so": without_its_library,
    "DRIVER_NOT_LOADED": lambda smi, patch: patch.setattr(smi, "starts", False),
    "ROCm 6.4": lambda smi, patch: patch.delattr(FakeAmdSmi, "amdsmi_get_gpu_enumeration_info"),
    "lists none": lambda smi, patch: patch.setattr(smi, "amdsmi_get_processor_handles", list),
    "render node": lambda smi, patch: shutil.rmtree(kfd.DRI),
    "cannot open .*renderD": lambda smi, patch: patch.setattr(kfd, "can_open", kfd.DEVICE.__eq__),
}


@pytest.mark.parametrize("words", FAULTS)
def test_gpus_that_cannot_be_used_do_not_make_a_cpu_node(smi, settings, monkeypatch, capsys, words):
    FAULTS[words](smi, monkeypatch)
    with pytest.raises(Refused, match=f"{words}.*ROCR_VISIBLE_DEVICES"):
        Leases(settings)
    assert capsys.readouterr().out == ""
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "")
    assert uuids() == []


def test_a_card_that_amdsmi_misses_leaves_the_others_usable(smi, cards, caplog):
    cards[1].unsupported = {"place"}
    assert uuids() == [A, C]
    assert "renderD136" in caplog.text


@pytest.mark.parametrize(
    ("card", "nvidia", "warned"),
    [(integrated(), False, True), (integrated(), True, False), (radeon(), True, True)],
    ids=["a laptop", "NVIDIA in a Ryzen machine", "both vendors' cards"],
)
def test_a_machine_that_may_not_want_rocm_works_without_it(
    machine, monkeypatch, caplog, card, nvidia, warned
):
    machine([card]).starts = False
    if nvidia:
        device_file = kfd.DEVICE
        fake_nvml.install(monkeypatch, [fake_nvml.Card("GPU-aaaa")])
        monkeypatch.setattr(kfd, "DEVICE", device_file)
    assert uuids() == ["GPU-aaaa"] * nvidia
    assert ("amdsmi does not start" in caplog.text) == warned


def test_a_container_that_was_given_no_gpu_is_a_cpu_node(smi, caplog):
    kfd.DEVICE.unlink()
    assert (uuids(), caplog.text) == ([], "")


def test_a_driver_that_supports_none_of_the_gpus_is_named(machine, caplog):
    machine([])
    assert uuids() == []
    assert "lists no GPU" in caplog.text
