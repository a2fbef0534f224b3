from kernelyard.run import events
from kernelyard.schema import Job, Progress, Request, Row, State, TestResult, now

ROW = Row(params={"n": 1}, impl="a", status="ok")
EVENTS = [
    events.Changed({"state": State.RUNNING, "started_at": now(), "progress": Progress(done=1, total=2)}),
    events.Learned({"source": {"digest": "abc"}}),
    events.Warned("twice"),
    events.Warned("twice"),
    events.RowEnded(0, ROW),
    events.RowEnded(1, ROW),
    events.RowEnded(0, ROW.model_copy(update={"status": "wrong"})),
    events.TestEnded(TestResult(id="t", outcome="passed", duration_s=1)),
]


def after(job, happened):
    job = events.snapshot(job)
    for event in happened:
        events.apply(job, event)
    return job


def test_events_make_the_same_job_after_crossing_the_network():
    start = Job(kind="test", request=Request())
    job = after(start, EVENTS)
    assert (job.warnings, [row.status for row in job.rows]) == (["twice"], ["wrong", "ok"])
    assert after(start, events.EVENTS.validate_json(events.EVENTS.dump_json(EVENTS))) == job
    assert (start.rows, start.state, start.environment) == ([], "queued", {})


def test_progress_copies_no_row():
    job = after(Job(kind="test", request=Request()), EVENTS)
    assert after(job, EVENTS[:1]).rows[1] is ROW
