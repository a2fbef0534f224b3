from pathlib import Path

from tests.serving import suite_request

MATMUL = Path(__file__).parents[2] / "examples/matmul/suite.py"


def test_a_compile_waits_for_no_device_and_its_page_has_the_changes(server, held):
    def source(warps):
        return {"files": {"suite.py": MATMUL.read_text().replace("num_warps=8", f"num_warps={warps}")}}

    fields = {"compile_for": ["gfx942"], "params": {"stages": 2}, "device": "auto"}
    job = server.job(server.submit(suite_request(source=source(4), baseline=source(8), **fields)), wait=120)
    assert (job.state, server.job(held).state) == ("passed", "running")
    change = job.rows[0].kernel_changes[-1]
    assert change.startswith("occupancy")
    assert change in server.http.get(f"/ui/jobs/{job.id}").text


def test_an_unknown_target_is_refused_before_the_queue(server):
    reply = server.http.post("/test", json={"compile_for": ["gfx999"]})
    assert reply.status_code == 422
    assert "gfx950" in reply.text
