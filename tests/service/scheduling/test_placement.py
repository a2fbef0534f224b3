"""Placement on GPUs that this machine lacks."""

import itertools
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from kernelyard.schema import Device, DeviceStatus, Job, Request
from kernelyard_service.scheduling.nodes import Fleet, Target
from kernelyard_service.scheduling.placement import CROWDING, Placement
from kernelyard_service.scheduling.queue import Queue, Ticket
from kernelyard_service.settings import ServiceSettings

CPU = Device(uuid="cpu", name="CPU", vendor="cpu", arch="cpu")
H100 = [Device(uuid=f"GPU-{n}", name="H100", vendor="cuda", arch="sm_90") for n in range(2)]
MI350 = Device(uuid="GPU-a", name="MI350X", vendor="rocm", arch="gfx950")
arrivals = itertools.count()


@dataclass(eq=False)
class Machine:
    name: str
    devices: list
    connected: bool = True


def placement_of(*machines):
    return Placement(
        Fleet({machine.name: machine for machine in machines}), ServiceSettings(jobs_per_device=2)
    )


def ticket(selector="auto", priority=0, deaths=0, allow_busy=False, gpus=1):
    seq = next(arrivals)
    return Ticket(str(seq), seq, priority, selector, (), deaths, allow_busy, gpus)


def started(placement, tickets):
    for waiting in tickets:
        placement.queue.add(waiting)
    return list(iter(placement.take, None))


def test_every_gpu_gets_work():
    active_jobs = started(placement_of(Machine("a", [*H100, CPU])), [ticket() for _ in range(9)])
    assert [active.booked.uuid for active in active_jobs] == ["GPU-0", "GPU-1"] * 2


def test_a_job_that_takes_no_lease_waits_for_no_gpu():
    placement = placement_of(Machine("a", [*H100, CPU]))
    started(placement, [ticket(priority=9) for _ in range(50)])
    jobs = [Job(kind="test", request=Request(compile_for=archs)) for archs in (None, ["gfx942"])]
    [active] = started(placement, [Ticket.of(job, next(arrivals), deaths=0) for job in jobs])
    assert active.ticket.id == jobs[1].id


def test_jobs_for_a_busy_gpu_hold_up_no_others():
    placement = placement_of(Machine("a", [*H100, CPU]))
    assert len(started(placement, [ticket("GPU-0", priority=9) for _ in range(50)])) == 2
    assert [active.booked.uuid for active in started(placement, [ticket(), ticket("cpu")])] == [
        "GPU-1",
        "cpu",
    ]
    assert placement.rivals("cpu") == {"cpu"}
    assert placement.rivals("GPU-0") == {"GPU-0", "auto"}


def test_a_job_that_would_share_a_busy_gpu_is_not_kept_out():
    placement = placement_of(Machine("a", H100[:1]))
    assert len(started(placement, [ticket() for _ in range(5)])) == 2
    assert len(started(placement, [ticket(allow_busy=True) for _ in range(5)])) == 2


def test_rising_priorities_start_at_once_up_to_a_limit():
    placement = placement_of(Machine("a", [CPU]))
    counts = [len(started(placement, [ticket(priority=priority)])) for priority in range(2 * CROWDING + 1)]
    assert counts == [1] * 2 * CROWDING + [0]


def test_among_nodes_a_job_waits_for_an_idle_gpu():
    nvidia, amd = Machine("nvidia", [H100[0], CPU]), Machine("amd", [MI350, CPU])
    placement = placement_of(Machine("head", [CPU]), nvidia, amd)
    for machine in (nvidia, amd):
        gpu = machine.devices[0]
        placement.statuses[Target(machine, gpu.uuid)] = DeviceStatus(
            **dict(gpu), idle=False, reason="process 7"
        )
    assert started(placement, [ticket(), ticket()]) == []
    assert placement.reason("auto") == "H100 on nvidia: process 7; MI350X on amd: process 7"
    assert len(started(placement, [ticket(allow_busy=True)])) == 1
    placement.statuses[Target(amd, MI350.uuid)].idle = True
    assert [active.booked.node for active in started(placement, [])] == [amd]
    assert [active.booked.node for active in started(placement, [ticket("sm_90")])] == [nvidia]


def test_auto_waits_for_an_absent_gpu_and_leaves_the_cpu():
    placement = placement_of(Machine("head", [CPU]), Machine("gone", [MI350, CPU], connected=False))
    assert started(placement, [ticket()]) == []
    assert "no connected node" in placement.reason("auto")


def test_last_attempts_run_one_at_a_time():
    tickets = [ticket(deaths=2), ticket(deaths=2), ticket()]
    assert [active.ticket for active in started(placement_of(Machine("a", H100)), tickets)] == tickets[::2]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(-1, 1), st.booleans())))
def test_places_follow_priority_and_then_arrival(entries):
    queue, kept = Queue(), []
    for selector, priority, cancelled in entries:
        queue.add(waiting := ticket(selector, priority))
        queue.discard(waiting.id) if cancelled else kept.append(waiting)
    kept.sort(key=lambda waiting: -waiting.priority)
    assert [queue.ahead(waiting, "ab") for waiting in kept] == list(range(len(queue)))


def machines_of_two(*names):
    machines = [
        Machine(name, [gpu.model_copy(update={"uuid": name + gpu.uuid}) for gpu in H100]) for name in names
    ]
    placement = placement_of(*machines)
    for machine in machines:
        for gpu in machine.devices:
            placement.statuses[Target(machine, gpu.uuid)] = DeviceStatus(**dict(gpu), idle=True, reason="")
    return placement


def test_a_job_of_two_gpus_has_one_node_saved_for_it_and_the_others_work_on():
    placement = machines_of_two("a", "b")
    a0, a1, b0, _ = started(placement, [ticket() for _ in range(4)])
    assert started(placement, [pair := ticket(gpus=2), ticket(), ticket()]) == []
    del placement.active[a0.ticket.id], placement.active[b0.ticket.id]
    assert [active.booked for active in started(placement, [])] == [b0.booked]
    del placement.active[a1.ticket.id]
    [active] = started(placement, [])
    assert (active.ticket, active.targets) == (pair, a0.targets | a1.targets)


def test_no_node_is_saved_where_another_program_has_a_gpu():
    placement = machines_of_two("a", "b")
    for status in list(placement.statuses.values())[::2]:
        status.idle, status.reason = False, "in use by process 7"
    assert [active.ticket.gpus for active in started(placement, [ticket(gpus=2), ticket(), ticket()])] == [
        1,
        1,
    ]


def test_on_one_node_jobs_of_one_size_keep_out_none_of_another():
    placement = machines_of_two("a")
    assert len(started(placement, [ticket() for _ in range(9)])) == 4
    assert len(started(placement, [ticket(gpus=2) for _ in range(9)])) == 2
