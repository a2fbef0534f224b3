import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pynvml
import pytest

from kernelyard.errors import Refused
from kernelyard.gpus import Inventory, Leases, match, pinning
from kernelyard.gpus.lock import GpuLock
from kernelyard.settings import Settings
from tests.gpus.fake_nvml import Card, install
from tests.serving import until


class WouldWait(Exception):
    pass


def refuse_to_wait(reason):
    raise WouldWait(reason)


@pytest.fixture
def cards(monkeypatch):
    return install(monkeypatch, [Card("GPU-aaaa"), Card("GPU-bbbb", capability=(8, 0))])


@pytest.fixture
def settings(tmp_path):
    return Settings(lease_dir=tmp_path / "leases")


@pytest.fixture
def leases(cards, settings):
    return Leases(settings)


def hold(leases, selector="GPU-aaaa", on_wait=refuse_to_wait, holder="a test", **options):
    return leases.hold(match(selector, leases.inventory.devices), holder, on_wait, **options)


def test_the_inventory_describes_and_matches_devices(cards):
    devices = Inventory().devices
    assert devices[0].theoretical_gbps == pytest.approx(3352, abs=1)
    found = {
        name: [d.arch for d in match(name, devices)] for name in ("auto", "CUDA", "sm_80", "gpu-AAAA", "cpu")
    }
    both = ["sm_90", "sm_80"]
    assert found == {"auto": both, "CUDA": both, "sm_80": ["sm_80"], "gpu-AAAA": ["sm_90"], "cpu": ["cpu"]}
    assert pinning(devices[1]) == {"CUDA_VISIBLE_DEVICES": "GPU-bbbb"}


@pytest.mark.parametrize(
    ("setting", "indices"),
    [("1", [1]), ("1, 0", [1, 0]), ("GPU-bb", [1]), ("", []), ("0,-1,1", [0]), ("GPU-", [])],
)
def test_the_operator_limits_which_gpus_are_used(cards, monkeypatch, setting, indices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert [gpu.index for gpu in Inventory().gpus] == indices


def test_a_broken_driver_is_not_taken_for_a_machine_without_gpus(cards, monkeypatch, settings):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    with pytest.raises(Refused, match="NVML cannot list the GPUs"):
        Leases(settings)


def test_a_mig_instance_is_not_taken_for_a_machine_without_gpus(cards, monkeypatch, settings):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-5c1e7d6a-0000")
    with pytest.raises(Refused, match=r"MIG-5c1e7d6a-0000 .* whole GPUs"):
        Leases(settings)


@pytest.fixture
def hang(cards, monkeypatch):
    """Makes a function of NVML block, for the first card if it takes one, until the event is set."""
    monkeypatch.setattr("kernelyard.gpus.inventory.LISTING_LIMIT_S", 0.3)
    monkeypatch.setattr("kernelyard.gpus.inventory.QUERY_LIMIT_S", 0.3)
    recovered, stuck = threading.Event(), []

    def hang(name):
        function = getattr(pynvml, name)

        def hanging(*card):
            if cards[1] not in card:
                stuck.append(name)
                recovered.wait()
            return function(*card)

        monkeypatch.setattr(pynvml, name, hanging)
        return recovered, stuck

    yield hang
    recovered.set()


def test_a_gpu_whose_driver_hangs_is_set_aside_until_it_answers(hang, settings):
    leases = Leases(settings)
    recovered, stuck = hang("nvmlDeviceGetUtilizationRates")
    assert "has not answered within 0.3 s" in leases.statuses()[0].reason
    with hold(leases, "auto") as lease:
        assert lease.device.uuid == "GPU-bbbb"
    assert len(stuck) == 1
    recovered.set()
    until(lambda: leases.statuses()[0].idle)


def test_a_driver_that_hangs_at_start_up_is_named(hang, settings):
    hang("nvmlInit")
    with pytest.raises(Refused, match="NVIDIA's driver has not answered"):
        Leases(settings)


@pytest.mark.parametrize(
    ("signs", "reason"),
    [
        ({"compute": {os.getpid(): 1}}, f"in use by process {os.getpid()}"),
        ({"unlisted_mib": 500}, "500 MiB in use, over the idle limit of 256 MiB"),
        ({"utilization": 40}, "utilisation is 40%, over the idle limit of 5%"),
        ({"lost": True}, "set aside until it answers"),
    ],
)
def test_any_one_sign_makes_a_gpu_busy_until_it_clears(cards, leases, signs, reason):
    vars(cards[0]).update(signs)
    assert reason in leases.statuses()[0].reason
    with pytest.raises(WouldWait, match=reason), hold(leases):
        pass
    with hold(leases, "auto") as lease:
        assert lease.device.uuid == "GPU-bbbb"
    cards[0] = Card("GPU-aaaa")
    assert leases.statuses()[0].idle


def test_a_display_and_our_own_last_workers_utilisation_are_not_busy(cards, leases):
    cards[0].graphics = {1: 900}
    with hold(leases):
        cards[0].utilization = 100
    assert leases.statuses()[0].idle


def test_sharing_ignores_neighbours_but_not_leases(cards, leases, settings):
    cards[0].utilization = 100
    with hold(leases, "auto", allow_busy=True) as lease:
        assert lease.device.uuid == "GPU-bbbb"
    with hold(leases, allow_busy=True), pytest.raises(WouldWait), hold(Leases(settings), allow_busy=True):
        pass


def test_two_services_never_get_the_same_gpu(cards, settings):
    with ExitStack() as stack:
        held = [stack.enter_context(hold(Leases(settings), "auto", holder=f"job {n}")) for n in range(2)]
        assert {lease.device.uuid for lease in held} == {"GPU-aaaa", "GPU-bbbb"}
        with pytest.raises(WouldWait, match=r"leased to job 0.*leased to job 1"):
            stack.enter_context(hold(Leases(settings), "auto"))


TAKE_LOCK = """
import sys, pathlib
from kernelyard.gpus.lock import GpuLock
lock = GpuLock(pathlib.Path(sys.argv[1]), "GPU-aaaa")
print(lock.try_acquire(), flush=True)
sys.stdin.read()
"""


def other_process(stack, settings, env=None):
    command = [sys.executable, "-c", TAKE_LOCK, settings.lease_dir]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | (env or {}), **pipes))
    return process, process.stdout.readline().strip() == "True"


def test_a_killed_holder_frees_its_gpu(leases, settings):
    with ExitStack() as stack:
        process, locked = other_process(stack, settings)
        assert locked and not leases.statuses()[0].idle
        process.kill()
        process.wait()
        assert leases.statuses()[0].idle


def test_a_lease_covers_its_process_tree_whose_members_still_take_turns(leases, settings):
    with hold(leases) as lease, ExitStack() as stack:
        assert not other_process(stack, settings)[1]
        assert other_process(stack, settings, lease.environment())[1]
        assert not other_process(stack, settings, lease.environment())[1]


def test_an_inner_lease_is_not_put_off_by_its_own_trees_context(cards, leases, settings, monkeypatch):
    with hold(leases) as outer:
        cards[0].compute = {os.getpid(): 600}
        monkeypatch.setenv(*outer.environment().popitem())
        with hold(Leases(settings)) as inner:
            assert inner.covered == {os.getpid()}


def test_a_lease_three_deep_still_covers_the_outermost_tree(cards, settings, monkeypatch):
    with monkeypatch.context() as patch:  # The outermost holder is this process's parent.
        patch.setattr(os, "getpid", os.getppid)
        variable = GpuLock(settings.lease_dir, "GPU-aaaa").environment().popitem()
    monkeypatch.setenv(*variable)
    cards[0].compute = {os.getppid(): 600}
    with hold(Leases(settings)) as middle:
        monkeypatch.setenv(*middle.environment().popitem())
        with hold(Leases(settings)) as inner:
            assert inner.covered == {os.getppid()}


def test_waiters_go_by_rank_and_hold_up_no_other_device(leases):
    order, waiting = [], set()

    def wait_turn(rank):
        with hold(leases, on_wait=lambda _: waiting.add(rank), rank=(rank,)):
            order.append(rank)

    threads = [threading.Thread(target=wait_turn, args=(rank,)) for rank in (3, 1, 2)]
    with hold(leases):
        for thread in threads:
            thread.start()
        until(lambda: len(waiting) == 3)
        with hold(leases, "auto", rank=(9,)) as other:
            assert other.device.uuid == "GPU-bbbb"
    for thread in threads:
        thread.join()
    assert order == [1, 2, 3]
