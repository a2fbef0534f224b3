"""An ended job as JSON, text, Markdown, CSV, JUnit or a chart."""

from kernelyard.report.junit import as_junit
from kernelyard.report.markdown import as_markdown
from kernelyard.report.sections import document
from kernelyard.report.spreadsheet import as_csv
from kernelyard.report.text import as_text
from kernelyard.schema import Format, Job, Mode
from kernelyard.sources import redacted

__all__ = ["MEDIA_TYPES", "render"]

MEDIA_TYPES: dict[Format, str] = {
    "json": "application/json",
    "text": "text/plain; charset=utf-8",
    "md": "text/markdown; charset=utf-8",
    "csv": "text/csv; charset=utf-8",
    "junit": "application/xml",
    "svg": "image/svg+xml",
}


def render(job: Job, format: Format, mode: Mode | None = None) -> str:
    """The whole report, ending in a newline. It is plain text: print it as it is, not as rich markup.

    A chart shows one mode: this one, or else the job's first.
    """
    job = job.model_copy(update={"request": redacted(job.request)})
    match format:
        case "json":
            return job.model_dump_json(indent=2) + "\n"
        case "text":
            return as_text(document(job))
        case "md":
            return as_markdown(document(job))
        case "csv":
            return as_csv(job)
        case "junit":
            return as_junit(job)
        case "svg":
            from kernelyard.report.charts import job_chart  # Slow to import, and a plain client lacks it.

            return job_chart(job, mode)
