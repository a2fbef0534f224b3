"""More clients in `wait` than the usual limit of 1,024 open files."""

import socket
from contextlib import ExitStack

import pytest

from kernelyard_service.crowding import raise_file_limit
from tests.serving import Server, suite_request


@pytest.mark.slow
@pytest.mark.parametrize(("hard_limit", "served"), [(4096, 1100), (1024, 512)])
def test_jobs_run_beside_1100_waiting_clients(tmp_path, gate, hard_limit, served):
    raise_file_limit()
    (tmp_path / "sitecustomize.py").write_text(
        f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, {hard_limit}))"
    )
    with Server(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as server, ExitStack() as stack:
        held = server.hold(gate)
        last = server.submit(suite_request())
        request = (
            f"GET /jobs/{last}?wait=120 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.token}\r\n\r\n"
        )
        clients = []
        for number in range(1100):
            clients.append(stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 120)))
            clients[-1].sendall(request.encode())
            if number % 50 == 49:
                assert server.http.get("/healthz").status_code == 200
        gate.touch()
        statuses = [client.recv(12)[9:] for client in clients]
        assert (statuses.count(b"200"), statuses.count(b"503")) == (served, 1100 - served)
        assert server.job(held).state == server.job(last).state == "passed"
    assert "Too many open files" not in server.output
