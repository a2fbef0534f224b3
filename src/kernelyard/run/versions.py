"""Fetches and builds one version of the code under test, with no GPU and no lease."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from kernelyard.builder.cache import cache_key
from kernelyard.errors import blame
from kernelyard.run.compile_caches import cache_variables, private_cache
from kernelyard.run.events import Emit, Learned, Noted
from kernelyard.run.workers import CodeVersion, Launcher
from kernelyard.schema import Device, ErrorKind, Source
from kernelyard.settings import Settings
from kernelyard.sources import fetch


@dataclass(frozen=True)
class Builder:
    launcher: Launcher
    settings: Settings
    device: Device
    """Names the architecture to build for. The lease may be on another GPU like it."""
    uploads: Path
    held: ExitStack
    """Lasts as long as the job."""
    emit: Emit

    def build(self, name: str, source: Source | None) -> CodeVersion:
        tree, env = self.launcher.job_dir / name, _job_variables(self.device, self.settings.cache_dir)
        tree.mkdir()
        if not source:
            return CodeVersion(name, tree, env)
        settings, log, check = self.settings, self.launcher.limits.log.path, self.launcher.limits.checkpoint
        try:
            fetched = fetch(source, tree, uploads=self.uploads, settings=settings, log=log, checkpoint=check)
        except OSError as error:
            raise blame(error, ErrorKind.SOURCE) from error
        facts = {"digest": fetched.digest, "commit": fetched.commit}
        facts |= {"changes": "uncommitted"} if fetched.modified else {}
        self.emit(Learned({name: facts}))
        key = cache_key(fetched.digest, source.env, source.requirements, source.build, self.device.arch)
        cache = self.held.enter_context(private_cache(self.settings.cache_dir, key))
        env |= source.env | cache_variables(cache)
        version = CodeVersion(name, tree, env, cache, fresh=bool(source.env))
        has_project = any((tree / file).exists() for file in ("setup.py", "pyproject.toml"))
        if not (has_project or source.build or source.requirements):
            return version
        self.emit(Noted(f"building the {name}"))
        settings_only = source.model_copy(update={"files": source.files and {}})
        with self.launcher.start(version) as worker:
            project = worker.ask("build_project", source=settings_only, digest=fetched.digest)
        if not project:
            return version
        self.emit(Learned({name: facts | {"build": "cached" if project["cached"] else "fresh"}}))
        return replace(version, env=version.env | project["env"], python=project["python"], fresh=True)


def _job_variables(device: Device, cache_dir: Path) -> dict[str, str]:
    variables = {
        "KERNELYARD_BACKEND": device.vendor,
        "KERNELYARD_CACHE_DIR": str(cache_dir),
        "TRITON_CACHE_DIR": str(cache_dir / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache_dir / "inductor"),
    }
    if device.vendor == "cuda":
        digits = device.arch.removeprefix("sm_")
        variables["TORCH_CUDA_ARCH_LIST"] = f"{digits[:-1]}.{digits[-1]}"
    elif device.vendor == "rocm":
        variables["PYTORCH_ROCM_ARCH"] = device.arch
    return variables
