"""A report as JUnit XML: a test case for each row or test, and one for a job that did not pass."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelyard.report.kernels import kernel_lines
from kernelyard.report.tools import profile_lines
from kernelyard.report.wording import cautions, figure, printable, ratio, row_name, subject
from kernelyard.schema import Job, Row, State, TestResult

_TAGS = {"failed": "failure", "wrong": "failure", "raised": "error", "error": "error", "skipped": "skipped"}


def as_junit(job: Job) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name=subject(job), timestamp=job.created_at.strftime("%Y-%m-%dT%H:%M:%S"))
    properties = _add(suite, "properties")
    facts = [("job", job.id), ("state", job.state.value), *(("warning", text) for text in cautions(job))]
    for name, value in facts + ([("device", job.device.name)] if job.device else []):
        _add(properties, "property", name=name, value=value)
    for row in job.rows:
        _add_row(suite, job, row)
    for test in job.tests:
        _add_test(suite, test)
    if job.state == State.PASSED and job.request.command:  # Viewers take a file with no test for a failure.
        _add(suite, "testcase", classname="kernelyard", name="job")
    elif job.state != State.PASSED:
        case = _add(suite, "testcase", classname="kernelyard", name="job")
        cause = f"{job.error.kind}: {job.error.message}" if job.error else f"the job's state is {job.state}"
        _add_outcome(case, "failure" if job.state == State.FAILED else "error", cause)
    if cautions(job):
        _add(suite, "system-out", "\n".join(cautions(job)))
    counted = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in counted.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_row(suite: Element, job: Job, row: Row) -> None:
    case = _add(suite, "testcase", classname=subject(job), name=row_name(row))
    figures, regressions = [], []
    for mode, timing in row.timings.items():
        against = f", {ratio(timing.change)} times the baseline" if timing.change else ""
        figures.append(f"{mode}: {figure(timing.median_us)} µs by {timing.timer}{against}")
        if timing.change and timing.change.regression:
            regressions.append(figures[-1])
    if row.versus == "lost":
        _add_outcome(case, "failure", f"works only in the baseline: {row.detail or row.status}")
    elif row.status != "ok":
        _add_outcome(case, _TAGS.get(row.status, "error"), row.detail or row.status)
    elif regressions:
        _add_outcome(
            case, "failure", "\n".join([f"regression in {'; '.join(regressions)}", *row.kernel_changes])
        )
    figures += [*row.kernel_changes, *kernel_lines(row), *profile_lines(row)]
    if figures:  # Viewers show one case at a time, so each repeats the cautions.
        differs = [f"different work: {row.differs}"] if row.differs else []
        _add(case, "system-out", "\n".join([*cautions(job), *figures, *differs, *row.warnings]))


def _add_test(suite: Element, test: TestResult) -> None:
    path, bracket, parameters = test.id.partition("[")
    group, _, name = path.rpartition("::")
    name += bracket + parameters
    case = _add(suite, "testcase", classname=group or "pytest", name=name, time=f"{test.duration_s:.3f}")
    if test.outcome != "passed":
        _add_outcome(case, _TAGS.get(test.outcome, "error"), test.message or test.outcome)


def _add_outcome(case: Element, tag: str, message: str) -> None:
    _add(case, tag, message, message=message.partition("\n")[0])


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = text and printable(text)
    return element
