from concurrent.futures import ThreadPoolExecutor

from tests.serving import suite_request, until


def test_a_higher_priority_passes_waiting_jobs(server, held, gate):
    low = [server.submit(suite_request()) for _ in range(3)]
    high = server.submit(suite_request(priority=1))
    until(lambda: all(server.job(job_id).waiting for job_id in (*low, high)))
    assert [server.job(job_id).place for job_id in (high, *low)] == [1, 2, 3, 4]
    assert held in server.job(low[-1]).waiting
    gate.touch()
    jobs = [server.job(job_id, wait=120) for job_id in (high, *low)]
    assert [job.state for job in jobs] == ["passed"] * 4
    assert jobs == sorted(jobs, key=lambda job: job.ended_at)


def test_cancel_frees_the_device_and_changes_no_ended_job(server, passed, held):
    assert server.client.cancel(held).state == "cancelled"
    assert server.client.gpus()[-1].idle
    assert "holding" in server.log(held)
    assert server.client.cancel(passed.id) == passed


def test_a_full_queue_refuses_new_jobs_but_not_retries(server, held):
    def post(key):
        return server.http.post("/test", json=suite_request(), headers={"Idempotency-Key": f"full-{key}"})

    replies = [post(key) for key in range(12)]
    assert [reply.status_code for reply in replies] == [202] * 11 + [429]
    assert replies[-1].headers["Retry-After"] == "5"
    assert post(0).json()["id"] == replies[0].json()["id"]


def test_waiting_clients_hold_no_threads(server, held, gate):
    with ThreadPoolExecutor(60) as pool:  # The server has 40.
        waiters = [pool.submit(server.job, held, 120) for _ in range(60)]
        assert server.http.get(f"/jobs/{held}?wait=0.5").status_code == 202
        assert not any(waiter.done() for waiter in waiters)
        gate.touch()
        assert {waiter.result().state for waiter in waiters} == {"passed"}
