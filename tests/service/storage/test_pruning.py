import os
import time

from filelock import FileLock

from kernelyard.sources import upload_path
from kernelyard_service.scheduling.queue import Ticket
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.pruning import prune_cache, prune_state


def fill(path, hours_old, entry=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(400 << 10))
    for part in (entry, *entry.rglob("*")) if entry else [path]:
        os.utime(part, (time.time() - 3600 * hours_old,) * 2)


def test_the_oldest_logs_and_uploads_go_unless_a_job_needs_them(tmp_path):
    settings = ServiceSettings(state_dir=tmp_path, log_budget_mib=1, source_budget_mib=0)
    for name, hours_old in {"needed": 9, "oldest": 8, "old": 7, "new": 0.1}.items():
        fill(settings.log(name), hours_old)
        fill(upload_path(settings.uploads, name), hours_old)
    prune_state(settings, [Ticket("needed", 1, 0, "auto", ("needed",), 0)])
    assert {path.name for path in settings.logs.iterdir()} == {"needed.log", "new.log"}
    assert {path.name for path in settings.uploads.iterdir()} == {"needed.tar.gz", "new.tar.gz"}


def test_builds_stay_while_they_may_be_in_use(tmp_path):
    builds = tmp_path / "extension"
    for name, hours_old in {"locked": 9, "old": 8, "running": 3, "new": 0}.items():
        fill(builds / name / "deep" / "kernel.so", hours_old, entry=builds / name)
    fill(tmp_path / "other" / "program" / "file", 99, entry=tmp_path / "other" / "program")
    with FileLock(builds / "locked.lock"):
        prune_cache(ServiceSettings(cache_dir=tmp_path, cache_budget_mib=0), busy_s=3 * 3600)
    assert {path.name for path in builds.iterdir() if path.is_dir()} == {"locked", "running", "new"}
    assert (tmp_path / "other" / "program" / "file").exists()


def test_packages_and_ccaches_objects_share_the_budget(tmp_path):
    fill(tmp_path / "packages/old/lib/a.py", 9, entry=tmp_path / "packages/old")
    for name, hours_old in {"a/1/oldR": 8, "a/1/keptR": 7, "b/2/3/newM": 0}.items():
        fill(tmp_path / "ccache" / name, hours_old)
    prune_cache(ServiceSettings(cache_dir=tmp_path, cache_budget_mib=1), busy_s=0)
    assert {path.name for path in tmp_path.rglob("*[RMy]")} == {"keptR", "newM"}
