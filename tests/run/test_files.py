from kernelyard.run.events import FileKept, Warned
from kernelyard.run.files import Files


def test_a_tasks_own_file_is_kept_and_no_collected_one_takes_its_name(tmp_path):
    events = []
    files = Files(tmp_path / "kept", events.append)
    (tmp_path / "report.txt").write_text("the source's")
    files.keep("report.txt", b"the task's")
    files.collect(tmp_path, ["report.txt"], since=0)
    kept, warned = events
    assert isinstance(kept, FileKept)
    assert (tmp_path / "kept" / kept.file.sha256).read_bytes() == b"the task's"
    assert isinstance(warned, Warned)
    assert "already has a file of that name" in warned.warning
