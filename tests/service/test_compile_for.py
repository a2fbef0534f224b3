from pathlib import Path

from tests.serving import suite_request

SOFTMAX = Path(__file__).parents[2] / "examples/triton/suite.py"


def test_a_compile_waits_for_no_device_and_its_page_has_the_changes(server, held):
    def source(warps):
        text = SOFTMAX.read_text().replace("BLOCK=triton", f"num_warps={warps}, BLOCK=triton")
        return {"files": {"suite.py": text}}

    fields = {"compile_for": ["gfx942"], "params": {"columns": 4096, "rows": 16}, "device": "auto"}
    job = server.job(server.submit(suite_request(source=source(1), baseline=source(16), **fields)), wait=120)
    assert (job.state, server.job(held).state) == ("passed", "running")
    change = job.rows[0].kernel_changes[-1]
    assert change.startswith("occupancy")
    assert change in server.http.get(f"/ui/jobs/{job.id}").text


def test_an_unknown_target_is_refused_before_the_queue(server):
    reply = server.http.post("/test", json={"compile_for": ["gfx999"]})
    assert reply.status_code == 422
    assert "gfx950" in reply.text
