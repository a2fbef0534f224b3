"""Uploaded archives, kept under their digests."""

import hashlib
import os
import tempfile
from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from kernelyard.sources import MAX_UPLOAD_BYTES, check_archive, upload_path
from kernelyard_service.access.http import TheService, require_token_again
from kernelyard_service.api.bodies import chunks

router = APIRouter(tags=["sources"])

_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


class Upload(BaseModel):
    id: str


@router.post("/sources", openapi_extra={"requestBody": _BODY})
async def upload(http: Request, service: TheService) -> Upload:
    """Keep a tar.gz, for requests to name as `source.upload`. Its id is its SHA-256."""
    service.check_open()
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=service.settings.incoming) as directory:
        draft = Path(directory) / "source.tar.gz"
        with draft.open("wb") as file:
            async for chunk in chunks(http, MAX_UPLOAD_BYTES, "leave out build outputs and data"):
                digest.update(chunk)
                await run_in_threadpool(file.write, chunk)
        await require_token_again(http)
        await run_in_threadpool(_keep, draft, upload_path(service.settings.uploads, digest.hexdigest()))
    return Upload(id=digest.hexdigest())


def _keep(draft: Path, path: Path) -> None:
    check_archive(draft)
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
