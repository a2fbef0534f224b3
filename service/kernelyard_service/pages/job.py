"""A job's page: its report, with a chart, its log, and the command that repeats it."""

import json
import shlex
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from fastapi import Request, Response

from kernelyard.report import render, sections
from kernelyard.report.blocks import Block, Cell, Table
from kernelyard.report.tables import Tables
from kernelyard.report.wording import figure, headline, row_name
from kernelyard.schema import Job, Mode
from kernelyard_service.access.http import TheService
from kernelyard_service.pages.rendering import page, page_router

router = page_router()

LOG_TAIL_BYTES = 1 << 18
BROKEN = {"wrong": "Wrong results", "raised": "Raised"}
LINES_IN_VIEW = 24
PEAK_UNITS = {"gbps": "GB/s", "launch_us": "µs"}


@router.get("/ui/jobs/{id}")
def job_page(id: str, http: Request, service: TheService, mode: Mode | None = None) -> Response:
    job = service.job(id)
    log_bytes = 0
    with suppress(FileNotFoundError):
        log_bytes = service.settings.log(job.id).stat().st_size
    return page(
        http,
        "job.html",
        job=job,
        title=headline(job),
        facts=_facts(job),
        log_offset=max(0, log_bytes - LOG_TAIL_BYTES),
        command=_command(job, str(http.base_url)),
        summary=sections.summary(job),
        **(_results(job, mode) if job.state.ended else {}),
    )


def _results(job: Job, mode: Mode | None) -> dict[str, object]:
    tables = Tables(job)
    shown = [mode] if mode and mode in tables.modes else tables.modes[:1]
    return {
        "findings": sections.findings(job, tables, without=BROKEN),
        "figures": _broken_first(sections.figures(job, tables, shown)),
        "modes": tables.modes,
        "mode": next(iter(shown), None),
        "broken": {
            title: [(row_name(row), row.detail) for row in job.rows if row.status == status]
            for status, title in BROKEN.items()
        },
        "markdown": render(job, "md"),
    }


def _broken_first(blocks: list[Block]) -> list[Block]:
    """Moves tables with a broken row ahead of their neighbours, and such rows to the top of a long table."""

    def works(line: list[Cell]) -> bool:
        return all(cell.tone != "bad" for cell in line)

    ordered: list[Block] = []
    for _, run in groupby(blocks, type):
        neighbours = list(run)
        tables = [
            replace(block, rows=sorted(block.rows, key=works)) if len(block.rows) > LINES_IN_VIEW else block
            for block in neighbours
            if isinstance(block, Table)
        ]
        ordered += sorted(tables, key=lambda table: all(map(works, table.rows))) or neighbours
    return ordered


def _facts(job: Job) -> dict[str, str]:
    facts = {"created": f"{job.created_at:%Y-%m-%d %H:%M:%S} UTC"}
    if job.started_at and job.ended_at:
        facts["took"] = f"{(job.ended_at - job.started_at).total_seconds():.1f} s"
    if job.device:
        uuids = [device.uuid for device in job.devices or [job.device]]
        facts["devices" if job.devices else "device"] = ", ".join(uuids)
        for name, peak in job.device.peaks.items():
            facts[f"measured {name}"] = f"{figure(peak)} {PEAK_UNITS.get(name, 'TFLOP/s')}"
    return sections.facts(job, **facts)


def _command(job: Job, root: str) -> str:
    """The request again, with the seed and the commits that it came to. Only HTTP can name an upload."""
    seed = job.environment.get("seed", job.request.seed)
    request = job.request.model_copy(deep=True, update={"seed": seed})
    for side, source in (("source", request.source), ("baseline", request.baseline)):
        if source and source.git:
            source.ref = job.environment.get(side, {}).get("commit") or source.ref
    url = f"{root}{job.kind}?wait=86400&format=text&check=true"
    return (
        'curl --fail-with-body -H "Authorization: Bearer $KERNELYARD_TOKEN" \\\n'
        f"  -d {shlex.quote(json.dumps(request.model_dump(mode='json', exclude_defaults=True)))} \\\n"
        f"  {shlex.quote(url)}"
    )
