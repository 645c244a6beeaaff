"""API keys and CORS."""

import re

import pytest
from support.paths import ROOT
from support.server import Server

ROUTES = re.findall(r'Endpoint\{"(\w+)", "([^"]+)"', (ROOT / "src/api/endpoints.cpp").read_text())
PAGE = "https://app.example"


@pytest.fixture(scope="module")
def guarded(scripted_model):
    cors = ["--allowed-origins", f'["{PAGE}"]', "--allowed-headers", '["authorization"]', "--allow-credentials"]
    with Server(scripted_model, "--api-key", "first", "second", *cors, env={"VLLM_API_KEY": "unused"}) as server:
        yield server


@pytest.mark.fault(39)
def test_every_route_needs_a_key_in_either_header(guarded):
    assert len(ROUTES) > 10
    wrong = [{}, {"Authorization": "Bearer firs"}, {"Authorization": "first"}, {"x-api-key": "unused"}]
    right = [{"Authorization": "Bearer first"}, {"Authorization": "bearer second"}, {"x-api-key": "second"}]
    for method, path in [*ROUTES, ("POST", "/invocations"), ("GET", "/healthy")]:
        assert {guarded.request(method, path, headers=headers).status_code for headers in wrong} == {401}, path
        assert 401 not in {guarded.request(method, path, headers=headers).status_code for headers in right}, path
    assert "first" not in guarded.log.replace("first token", "")


def test_probes_and_metrics_need_no_key(guarded):
    assert {guarded.request("GET", path).status_code for path in ["/health", "/ping", "/metrics"]} == {200}


def test_each_sdk_shows_its_key(guarded):
    assert guarded.openai("first").models.list().data
    messages = [{"role": "user", "content": "Hi"}]
    assert guarded.anthropic("second").messages.count_tokens(model=guarded.name, messages=messages).input_tokens


def test_the_key_may_come_from_vllms_variable(scripted_model):
    with Server(scripted_model, env={"VLLM_API_KEY": "secret"}) as server:
        assert server.request("GET", "/version").status_code == 401
        assert server.request("GET", "/version", headers={"x-api-key": "secret"}).status_code == 200


def preflight(server, origin, headers="authorization, content-type"):
    asked = {"Origin": origin, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": headers}
    return server.request("OPTIONS", "/v1/chat/completions", headers=asked)


def test_any_page_may_call_by_default(scripted_server):
    assert preflight(scripted_server, PAGE, "x-anything").headers["access-control-allow-origin"] == "*"
    stream = scripted_server.request(
        "POST", "/v1/completions", json={"prompt": "Hi", "stream": True}, headers={"Origin": PAGE}
    )
    assert stream.headers["access-control-allow-origin"] == "*"


def test_only_the_allowed_pages_may_call(guarded):
    allowed = preflight(guarded, PAGE)
    assert allowed.status_code == 200 and allowed.headers["access-control-allow-origin"] == PAGE
    assert allowed.headers["access-control-allow-credentials"] == "true"
    assert preflight(guarded, PAGE, "x-other").status_code == 400
    refused = preflight(guarded, "https://other.example")
    assert refused.status_code == 400 and "access-control-allow-origin" not in refused.headers
    assert guarded.request("GET", "/version", headers={"Origin": PAGE}).headers["access-control-allow-origin"] == PAGE
