"""The HTTP application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI

from kernelyard_service.access.caching import never_cached
from kernelyard_service.access.cookies import Cookies
from kernelyard_service.access.http import require_token
from kernelyard_service.access.tokens import Tokens
from kernelyard_service.api import files, history, jobs, logs, problems, sources, status
from kernelyard_service.service import Service


def create_app(service: Service, token: str) -> FastAPI:
    app = FastAPI(
        title="Kernelyard",
        version=version("kernelyard"),
        summary="Builds GPU kernels, checks them, and times them on an idle GPU.",
        docs_url=None,  # These two pages load scripts from the internet.
        redoc_url=None,
        separate_input_output_schemas=False,
        responses={code: {"model": problems.Problem} for code in ("4XX", 503)},
    )
    app.state.service, app.state.token = service, token
    app.state.tokens, app.state.cookies = (
        Tokens(service.store.database),
        Cookies(service.store.database, token),
    )
    app.add_middleware(never_cached)
    problems.install(app)
    app.include_router(status.public)
    for module in (files, history, jobs, logs, sources, status):
        app.include_router(module.router, dependencies=[Depends(require_token)])
    return app
