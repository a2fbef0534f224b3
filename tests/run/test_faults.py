"""A job's faults end that job, with the right kind, and nothing else."""

import resource
import threading

import psutil
import pytest

from kernelyard.builder.installed_torch import torch_build
from kernelyard.errors import Refused
from kernelyard.node import Node
from kernelyard.settings import Settings
from tests.jobs import DEVICES, run, source

TWO_CASES = {"n": [8, 16]}
# ROCm's libraries unpack their kernels into host memory.
MEMORY_MIB = 8000 if torch_build()[1] == "rocm" else 2500


def on_second_case(code):
    return source(TWO_CASES, add=f"if len(x) == 16:\n    print('last words')\n    {code}")


@pytest.fixture(scope="module")
def strict_node():
    with Node(Settings(memory_limit_mib=MEMORY_MIB, log_limit_mib=1, max_wait_s=120)) as node:
        run(node, "test", source=source(add="pass"))  # So that no timeout is spent on importing torch.
        yield node


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("ctypes.string_at(0)", "crash", "Segmentation fault) (in add n=16)"),
        ("os._exit(0)", "crash", "exited with status 0"),
        ("time.sleep(600)", "timeout", "timeout of {} s"),
        ("while True: print('x' * 1000)", "log", "more than 1 MiB"),
        (f"kept = b'x' * ({MEMORY_MIB + 100} << 20); time.sleep(60)", "memory", f"limit of {MEMORY_MIB} MiB"),
    ],
)
@pytest.mark.slow
def test_a_fault_keeps_finished_rows_and_the_log(strict_node, short_timeout_s, device, code, kind, words):
    timeout_s = short_timeout_s if kind == "timeout" else 15 * short_timeout_s
    job, log = run(strict_node, source=on_second_case(code), device=device, timeout_s=timeout_s)
    assert (job.state, job.error.kind) == ("failed", kind)
    assert words.format(timeout_s) in job.error.message
    lost = [({"n": 16}, "raised")] if kind in ("crash", "memory") else []
    assert [(row.params, row.status) for row in job.rows] == [({"n": 8}, "ok"), *lost]
    assert "last words" in log
    assert len(log) < 1.01 * 2**20
    assert run(strict_node, "test", source=source(add="pass"), device=device)[0].state == "passed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("code", "kind"),
    [("stray.poke[1, 1](8)", "crash"), ("torch.cuda._sleep(1 << 50)", "timeout")],
    ids=["illegal access", "endless kernel"],
)
def test_a_fault_on_the_gpu_leaves_it_fit_for_the_next_job(node, short_timeout_s, code, kind):
    faulty = on_second_case(code)
    faulty["files"]["suite.py"] += "\nfrom kernelyard import load_kernels\nstray = load_kernels('stray.cu')\n"
    faulty["files"]["stray.cu"] = "__global__ void poke(long address) { *(volatile int*)address = 1; }\n"
    assert run(node, "test", source=faulty, device="auto", params={"n": [8]})[0].state == "passed"
    job, _ = run(node, source=faulty, device="auto", timeout_s=short_timeout_s if kind == "timeout" else 120)
    assert job.error.kind == kind
    assert [row.status for row in job.rows] == (["ok", "raised"] if kind == "crash" else ["ok"])
    assert run(node, source=source(add="pass"), device="auto")[0].state == "passed"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["test", "bench"])
def test_a_crash_fails_only_its_own_rows(node, device, kind):
    late = "calls.append(1); len(calls) > 40 and os._exit(3)"  # While it is being timed.
    bodies = {"first": "pass", "aborts": "len(x) == 8 and os.abort()", "late": late, "last": "pass"}
    job, _ = run(node, kind, source=source(TWO_CASES, "calls = []", **bodies), device=device)
    late_status = "raised" if kind == "bench" else "ok"
    assert [row.status for row in job.rows] == [
        "ok",
        "raised",
        late_status,
        "ok",
        "ok",
        "ok",
        late_status,
        "ok",
    ]
    assert "signal 6" in job.rows[1].detail
    assert all(bool(row.timings) == (kind == "bench" and row.status == "ok") for row in job.rows)
    assert (job.state, job.error.kind) == ("failed", "crash")


def test_a_crash_in_the_baseline_leaves_the_other_rows_compared(node):
    sides = {"source": source(a="pass", b="pass"), "baseline": source(a="os.abort()", b="pass")}
    job, _ = run(node, max_slowdown=20, **sides)
    assert [(row.versus, bool(row.timings["call"].change)) for row in job.rows] == [
        ("new", False),
        (None, True),
    ]
    assert "signal 6" in job.rows[0].warnings[0]


@pytest.mark.parametrize("device", DEVICES)
def test_a_daemon_does_not_outlive_its_job(node, device, tmp_path):
    daemon = f"subprocess.run('setsid sleep 600 & echo $! > {tmp_path}/pid', shell=True)"
    job, _ = run(node, "test", source=source(prelude=daemon, add="pass"), device=device)
    assert job.state == "passed"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_cancel_ends_the_worker(node, tmp_path):
    cancel, started = threading.Event(), tmp_path / "pid"

    def cancel_once_started():
        while not (started.exists() and started.read_text()):
            cancel.wait(0.01)
        cancel.set()

    threading.Thread(target=cancel_once_started, daemon=True).start()
    hang = f"open('{started}', 'w').write(str(os.getpid())); time.sleep(600)"
    job, _ = run(node, source=source(add=hang), cancel=cancel)
    assert (job.state, job.error) == ("cancelled", None)
    assert not psutil.pid_exists(int(started.read_text()))


def test_what_a_kernel_prints_cannot_corrupt_the_result(node):
    job, log = run(node, "test", source=source(add="""os.write(1, b'{"result": 1}\\n\\xff\\x00')"""))
    assert job.state == "passed"
    assert '{"result": 1}' in log


@pytest.mark.slow
def test_a_node_outlives_its_fork_server(node):
    kill_it = "import psutil; psutil.Process().parents()[2].kill()"
    assert run(node, "test", source=source(prelude=kill_it, add="pass"))[0].state == "passed"
    assert run(node, "test", source=source(add="pass"))[0].state == "passed"


@pytest.mark.slow
def test_workers_get_no_secrets_and_see_only_their_device(monkeypatch):
    for name in ("KERNELYARD_TOKEN", "AWS_SECRET_ACCESS_KEY", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "inherited")
    show = "print(dict(os.environ), open('/proc/self/environ').read())"
    with Node(Settings()) as node:
        _, log = run(node, "test", source=source(prelude=show, add="pass"))
    assert "'CUDA_VISIBLE_DEVICES': ''" in log
    assert "inherited" not in log


@pytest.mark.slow
def test_a_worker_and_its_children_write_no_core_file():
    """AMD's runtime goes by the same limit as the kernel (amd_core_dump.cpp in ROCm/rocm-systems)."""
    usual = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (usual[1], usual[1]))
    try:
        with Node(Settings()) as node:
            command = ["sh", "-c", 'echo "core limit $(ulimit -c)."']
            _, log = run(node, "test", source={"files": {"a": ""}}, command=command)
    finally:
        resource.setrlimit(resource.RLIMIT_CORE, usual)
    assert "core limit 0." in log


def test_an_unwritable_cache_is_named_at_start_up(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Refused, match=r"cache directory .*KERNELYARD_CACHE_DIR"):
        Node(Settings(cache_dir=tmp_path / "file" / "cache"))


@pytest.mark.parametrize(
    ("text", "fields", "words"),
    [
        ("x = 1\ndef broken(:\n", {}, "suite.py:2: SyntaxError"),
        ("x\0 \0=\0", {}, "suite.py, or a file it imports"),
        ("\nimport no_such_module\n", {}, "suite.py:2: ModuleNotFoundError"),
        ("raise SystemExit(0)\n", {}, "suite.py:1: SystemExit"),
        ("x = 1\n", {}, "has no Suite"),
        ("from kernelyard import Suite\nsuite = Suite('s')\n", {}, "no @suite.inputs"),
        (source(add="pass")["files"]["suite.py"], {"params": {"m": [1]}}, "no parameter 'm'; valid: n"),
        (source(add="pass")["files"]["suite.py"], {"impls": ["sub"]}, "no implementation 'sub'; valid: add"),
    ],
)
def test_a_faulty_suite_fails_with_the_place_or_the_name(node, text, fields, words):
    job, _ = run(node, source={"files": {"suite.py": text}}, **fields)
    assert (job.state, job.error.kind) == ("failed", "suite")
    assert words in job.error.message
