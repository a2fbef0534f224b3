"""The files that a job kept."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

from kernelyard_service.access.http import NO_SNIFFING, TheService

router = APIRouter(tags=["jobs"])

# A job wrote the file, so a browser must save it, and never show or run it.
HEADERS = {"Content-Security-Policy": "sandbox; default-src 'none'", **NO_SNIFFING}
MEDIA_TYPE = "application/octet-stream"


@router.get(
    "/jobs/{id}/files/{name:path}",
    response_class=FileResponse,
    responses={200: {"content": {MEDIA_TYPE: {}}}},
)
def job_file(id: str, name: str, service: TheService) -> FileResponse:
    """One of the files that the job lists."""
    job = service.job(id)
    if not (file := next((file for file in job.files if file.name == name), None)):
        raise HTTPException(404, f"job {job.id} has no file {name!r}")
    if not (path := service.settings.files_of(job.id) / file.sha256).exists():
        raise HTTPException(410, f"the files of job {job.id} have been pruned")
    return FileResponse(path, headers=HEADERS, media_type=MEDIA_TYPE, filename=name.rpartition("/")[2])
