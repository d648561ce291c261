"""The operator's OTEL_* variables send the trail's events to a collector on loopback."""

import json
import socket
from collections import namedtuple

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from support.provider import KEY, MockProvider, calls, error

from pipe_lang.telemetry import delivery as otel_delivery

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
Got = namedtuple("Got", "name attributes raw")


def received(collector):
    spans = []
    for request in collector.requests:
        assert request.path == "/v1/traces"
        for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                pairs = [*batch.resource.attributes, *span.attributes]
                values = {p.key: getattr(p.value, p.value.WhichOneof("value")) for p in pairs}
                spans.append(Got(span.name, values, span))
    return spans


def named(spans, name):
    return [span for span in spans if span.name == name]


@pytest.fixture
def exported(run, monkeypatch, web, pipe, capfd):
    """Run source here with these variables in the process's environment; give its stderr."""

    def run_exporting(source, variables=None, **options):
        for name, value in (pipe.env | {ENDPOINT: web.url} | (variables or {})).items():
            monkeypatch.setenv(name, value)
        run(source, environ=None, **options)
        return capfd.readouterr().err

    return run_exporting


def test_each_entry_is_one_masked_span_by_the_genai_conventions(exported, web, pipe):
    source = f"""
ai_tool "save" "" {{}} (fn: write_file "a" "x")
sandbox_profile "p" {{exec: false, budget: 1}}
set_sandbox "p"
ai_with_tools "" "go"
embed "text"
try
    exec "echo {KEY}"
catch e
    nil
try
    ai_chat "" "again"
catch e
    nil
"""
    with MockProvider() as provider:
        provider.script(calls(("save", {})), "done", "ok", error(400))
        assert exported(provider.setup() + source, audit_file="t.jsonl", script="job.pipe") == ""
    spans = received(web)
    entries = [json.loads(line) for line in (pipe.folder / "t.jsonl").read_text().splitlines()]
    # A span has an end of its own.
    entries = [entry for entry in entries if "outcome" not in entry]
    (whole,) = named(spans, "pipe job.pipe")
    assert sorted(
        (s.attributes["pipe.event"], s.attributes["pipe.detail"]) for s in spans if s is not whole
    ) == sorted((entry["event"], entry["detail"]) for entry in entries)
    assert not any(KEY.encode() in request.body for request in web.requests)

    first, second, failed = named(spans, "chat gpt-4o-mini")
    assert first.raw.kind == Span.SPAN_KIND_CLIENT and first.raw.parent_span_id == whole.raw.span_id
    assert first.attributes["gen_ai.provider.name"] == "openai"
    assert first.attributes["gen_ai.usage.input_tokens"] > 0
    (embedding,) = named(spans, "embeddings text-embedding-3-small")
    costs = [span.attributes["pipe.cost"] for span in (first, second, embedding)]
    assert sum(costs) == pytest.approx(provider.bill)
    assert "error.type" in failed.attributes and "error.type" not in first.attributes
    (tool,), (write,), (refused,) = (
        named(spans, name) for name in ("execute_tool save", "write_file", "exec")
    )
    assert tool.attributes["gen_ai.tool.name"] == "save"
    assert write.raw.parent_span_id == tool.raw.span_id
    assert refused.raw.status.code == Status.STATUS_CODE_ERROR
    assert refused.attributes["pipe.rule"] == "exec blocked by profile 'p'"


def test_one_trace_runs_from_an_mcp_client_into_its_server(exported, web, pipe):
    serving = """
ai_tool "ping" "" {} (fn: "pong")
mcp_resource "note://a" "a" "text/plain" (fn uri: "text")
mcp_prompt "greet" "" {} (fn given: "hello")
mcp_server "s" "1"
mcp_serve_stdio
"""
    pipe.write("server.pipe", serving)
    exported(f"""
mcp_use_stdio "pipe" "server.pipe" {{{ENDPOINT}: "{web.url}", OTEL_BSP_SCHEDULE_DELAY: "1"}}
tool_call "mcp0_ping"
mcp_read_resource "note://a"
mcp_prompt_get "greet"
""")
    spans = received(web)
    (client,), (server,), (tool,) = (
        named(spans, name)
        for name in ("tools/call mcp0_ping", "tools/call ping", "execute_tool ping")
    )
    assert (client.raw.kind, server.raw.kind) == (Span.SPAN_KIND_CLIENT, Span.SPAN_KIND_SERVER)
    assert client.attributes["mcp.method.name"] == "tools/call"
    assert server.raw.parent_span_id == client.raw.span_id
    assert tool.raw.parent_span_id == server.raw.span_id
    reads, prompts = named(spans, "resources/read"), named(spans, "prompts/get greet")
    assert [span.attributes["mcp.resource.uri"] for span in reads] == ["note://a"] * 2
    assert [span.attributes["gen_ai.prompt.name"] for span in prompts] == ["greet"] * 2


def test_no_profile_governs_the_exporter_and_dotenv_cannot_redirect_it(pipe, web, new_web):
    other = new_web()
    overriding = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    pipe.write(".env", f"{overriding}={other.url}\nHTTP_PROXY={other.url}\nOTEL_SDK_DISABLED=true")
    source = (
        f'dotenv ".env"\nprint (env "{overriding}")\nset_sandbox "isolated"\nhttp_get "{web.url}/x"'
    )
    trace = "ab" * 16
    settings = {
        ENDPOINT: web.url,
        "OTEL_SERVICE_NAME": "mine",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue",
        "TRACEPARENT": f"00-{trace}-{'cd' * 8}-01",
    }
    outcome = pipe(source, env=settings)
    assert outcome.status == 1 and outcome.lines == [other.url] and other.connections == 0
    (refused,) = named(received(web), "http_get")
    assert refused.attributes["service.name"] == "mine" and refused.raw.trace_id.hex() == trace
    assert web.requests[0].headers["x-team"] == "blue"
    assert not list(pipe.home.iterdir()) and "last hash" not in outcome.stderr


@pytest.mark.parametrize("listening", [False, True])
def test_a_dead_or_silent_collector_costs_one_warning(exported, monkeypatch, listening):
    monkeypatch.setattr(otel_delivery, "SILENT_SECONDS", 0.1)
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if listening:
            collector.listen()
        url = f"http://127.0.0.1:{collector.getsockname()[1]}"
        settings = {ENDPOINT: url, "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
        stderr = exported('file_exists "a"', settings)
    assert stderr.startswith("pipe: 2 of 2 spans did not reach") and stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, ""),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "may be otlp, console or none"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "may be http/protobuf or grpc"),
    ],
)
def test_settings_under_which_nothing_is_sent(exported, web, settings, message):
    stderr = exported('file_exists "a"', settings)
    assert web.requests == [] and message in stderr and bool(stderr) == bool(message)


def test_a_runtime_with_its_own_environment_exports_nothing(run, web, monkeypatch):
    monkeypatch.setenv(ENDPOINT, web.url)
    run('file_exists "a"')
    assert web.requests == []


def test_the_sdk_is_needed_only_when_asked_for(pipe, web):
    stand_in = "print('imported', flush=True)\nraise ImportError"
    pipe.write("site-packages/opentelemetry/__init__.py", stand_in)
    without_extra = {"PYTHONPATH": str(pipe.folder / "site-packages")}
    plain = pipe('file_exists "a"', env=without_extra)
    assert (plain.status, plain.stdout, plain.stderr) == (0, "", "")
    asked = pipe('file_exists "a"', env=without_extra | {ENDPOINT: web.url})
    assert asked.status == 0 and "imported" in asked.stdout and "extra `otel`" in asked.stderr
