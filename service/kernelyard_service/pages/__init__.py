"""Pages for a browser. They only read, and load nothing from elsewhere."""

from functools import partial

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from kernelyard_service.pages import history, job, overview, signing
from kernelyard_service.pages.rendering import no_such_page


def install(app: FastAPI) -> None:
    for module in (signing, overview, job, history):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/ui/static", StaticFiles(packages=[(__name__, "static")]))
    for status in (404, 405):
        app.add_exception_handler(status, partial(no_such_page, status, app.exception_handlers[status]))
