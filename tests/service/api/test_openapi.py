import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.serving import Server

pytestmark = pytest.mark.slow

ABSENT_NODE = '{"absent": [{"uuid": "cpu", "name": "CPU", "vendor": "cpu", "arch": "cpu"}]}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It accepts jobs for a node that never joins, so no generated command, package or URL is acted on."""
    directory = tmp_path_factory.mktemp("openapi")
    server = Server(directory, cluster=True, cluster_address="127.0.0.1:0", local_node=False)
    server.state_dir.mkdir()
    (server.state_dir / "nodes.json").write_text(ABSENT_NODE)
    with server:
        yield server


@pytest.mark.parametrize("mode", list(GenerationMode))
def test_no_generated_request_gives_5xx(server, mode):
    api = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    queued, ended = server.submit({}), server.client.cancel(server.submit({})).id
    statuses = set()
    for operation in (result.ok() for result in api.get_all_operations()):
        if mode == GenerationMode.NEGATIVE and not (operation.query or operation.body):
            continue

        @settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode), st.sampled_from([None, queued, ended]))
        def check(case, job_id):
            if job_id and case.path_parameters:
                case.path_parameters["id"] = job_id
            case.query = {
                name: 0 if name in ("wait", "follow") else v for name, v in (case.query or {}).items()
            }
            response = case.call(base_url=server.url, headers={"Authorization": f"Bearer {server.token}"})
            statuses.add(response.status_code)
            case.validate_response(response, checks=[not_a_server_error])

        check()
    assert statuses >= ({200, 202, 404, 422} if mode == GenerationMode.POSITIVE else {422})
    assert "Traceback" not in server.output
