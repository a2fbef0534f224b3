"""What the service has, and how it is doing."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from kernelyard.schema import DeviceStatus, SuiteInfo
from kernelyard.suites.catalog import BUILT_IN
from kernelyard_service.access.http import TheService

router = APIRouter(tags=["status"])
public = APIRouter(tags=["status"])


@router.get("/gpus")
def gpus(service: TheService) -> list[DeviceStatus]:
    """Every node's devices, each with why it is or is not idle."""
    return service.fleet.statuses()


@router.get("/suites")
async def suites() -> list[SuiteInfo]:
    """The built-in suites."""
    return list(BUILT_IN.values())


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> Response:
    """For Prometheus."""
    return Response(service.metrics.text(), media_type=CONTENT_TYPE_LATEST)


@public.get("/healthz")
def health(service: TheService) -> dict[str, str | dict[str, str]]:
    """503 unless the store takes writes, the scheduler runs, and not every node is set aside."""
    set_aside = service.check_health()
    return {"status": "degraded", "set_aside": set_aside} if set_aside else {"status": "ok"}
