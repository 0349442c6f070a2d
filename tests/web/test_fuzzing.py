"""schemathesis makes valid and invalid requests for every route in the OpenAPI document."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from trainwire.web.app import ROUTERS

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "8"))  # of each mode, for each route
OPERATIONS = [
    (method, route.path_format)
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.include_in_schema
]


@pytest.fixture(scope="module")
def schema(api):
    return schemathesis.openapi.from_dict(api.app.openapi())


@pytest.fixture(scope="module")
def known(failed_run):
    """With ids that exist, a request gets past the 404."""
    run = failed_run(["MemoryError"], "fuzzed", losses=[1.0, float("nan")])
    ids = dict.fromkeys(("run_id", "good", "bad"), run["run_id"])
    return ids | {"incident_id": run["diagnosis"]["incident_id"], "node": "Fault:gpu-oom"}


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_each_route_accepts_a_request_and_gives_no_server_error_or_undocumented_answer(
    api, schema, known, awaiting, method, path
):
    sent = []
    if "{action_id}" in path:
        known = {"action_id": awaiting().action_id}

    def send(case):
        if len(sent) % 2:
            for given_values in (case.path_parameters, case.query):
                if isinstance(given_values, dict):
                    given_values.update({name: known[name] for name in known.keys() & given_values.keys()})
            if path == "/v1/diff" and isinstance(case.query, dict):  # the run has no last good one
                case.query["good"] = known["good"]
            if path.endswith("/feedback") and isinstance(case.body, dict):  # random ids name no fault or action
                case.body = case.body | {"fault": None, "action_id": None}
        checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
        sent.append(case.call_and_validate(base_url=api.url, headers=api.headers("owner"), checks=checks).status_code)

    operation = schema[path][method]
    brief = settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    brief(given(operation.as_strategy(generation_mode=GenerationMode.POSITIVE))(send))()
    if operation.body or operation.query:
        brief(given(operation.as_strategy(generation_mode=GenerationMode.NEGATIVE))(send))()
    assert any(200 <= status < 300 for status in sent), f"every request was refused: {sent}"
