"""The job service: routes, store, scheduler and cluster."""

from typing import Any

import kernelyard.moved  # noqa: F401


def serve(host: str, port: int, runner: str | None = None, **settings: Any) -> None:
    """Serves until SIGTERM or SIGINT. Arguments that are not None replace the settings of the same name."""
    # Imported here so that the client, which has no FastAPI, can still read the token.
    from kernelyard_service.server import run
    from kernelyard_service.settings import ServiceSettings

    run(host, port, ServiceSettings.load(runner=runner, **settings))
