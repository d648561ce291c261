"""A program that serves bridged tools beside its own, and runs them under its caller's profile."""

import io
import json
import queue
import re
from types import SimpleNamespace

import pytest
from mcp_protocol.peers import ATTEMPT, BOTH, EVERYTHING, FILESYSTEM, odd

from pipe_lang.api import Runtime
from pipe_lang.errors import Fault, PipeError
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.settings import Settings

both = pytest.mark.parametrize("version", BOTH)


@both
def test_server_everything_comes_through_unchanged(serve, version):
    client = serve(f'ai_tool "own" "" {{}} (fn: 1)\n{EVERYTHING} {{}} "all"', version)
    tools = {tool["name"]: tool for tool in client.request("tools/list")["tools"]}
    assert next(iter(tools)) == "own" and tools["all_echo"]["title"] == "Echo Tool"
    assert "outputSchema" in tools["all_get-structured-content"]
    assert (
        "humidity"
        in client.call("all_get-structured-content", location="Chicago")["structuredContent"]
    )
    assert client.call("all_get-tiny-image")["content"][1]["data"].startswith("iVBOR")
    assert client.call("all_get-annotated-message", messageType="error")["content"][0][
        "annotations"
    ]
    assert client.call("all_get-resource-links", count=1)["content"][1]["type"] == "resource_link"
    client.request(
        "tools/call",
        name="all_trigger-long-running-operation",
        arguments={"duration": 0.1, "steps": 2},
        _meta={"progressToken": "mine"},
    )
    progress = [each["params"] for each in client.notices if "progress" in each["method"]]
    assert progress == [{"progressToken": "mine", "progress": n, "total": 2} for n in (1, 2)]
    uri = client.request("resources/list")["resources"][0]["uri"]
    assert client.request("resources/read", uri=uri)["contents"][0]["text"]
    assert client.request("prompts/get", name="simple-prompt")["messages"]
    completed = client.request(
        "completion/complete",
        ref={"type": "ref/prompt", "name": "completable-prompt"},
        argument={"name": "department", "value": "Eng"},
    )
    assert completed["completion"]["values"] == ["Engineering"]
    if version == BOTH[0]:
        client.request("resources/subscribe", uri=uri)
    else:
        client.start("subscriptions/listen", notifications={"resourceSubscriptions": [uri]})
        client.notice("notifications/subscriptions/acknowledged")
    client.call("all_toggle-subscriber-updates")
    assert client.notice("notifications/resources/updated")["uri"] == uri
    client.call("all_toggle-subscriber-updates")


@both
def test_arguments_failures_questions_and_cancellation_pass_through(serve, version):
    answer = {"action": "accept", "content": {"name": "Ann"}}
    client = serve(
        f"{odd()} {{}} {{elicit: true}}",
        version,
        capabilities={"elicitation": {}},
        answer=lambda _: answer,
    )
    arguments = {"z": None, "big": 2**70, "a": {"y": [None, 1.5, 1.0], "x": ""}}
    assert client.text("mcp0_echo", **arguments) == json.dumps(arguments)
    failed = client.call("mcp0_fail")
    assert failed["isError"] and failed["_meta"]["code"] == 7
    assert client.text("mcp0_fail") == "it broke"
    assert client.text("mcp0_odd") == "bare[video]\ufffd"
    form = {
        "message": "Who?\u202e\nAllow it?",
        "requestedSchema": {"type": "object", "properties": {}},
    }
    asked = client.text("mcp0_ask", method="elicitation/create", params=form)
    assert json.loads(asked)["result"] == answer
    shown = client.questions[0]["params"]["message"]
    assert shown == "Server 'mcp0' asks: Who?\\u202e\nServer 'mcp0' asks: Allow it?"
    hanging = client.start("tools/call", name="mcp0_hang", _meta={"progressToken": 1})
    client.notice("notifications/progress")
    client.send(method="notifications/cancelled", params={"requestId": hanging})
    assert any(client.text("mcp0_cancelled") == "1" for _ in range(5000))


@both
def test_odd_tools_are_served_under_names_that_clients_accept(serve, run, version):
    client = serve(odd("odd-tools"), version)
    tools = client.request("tools/list")["tools"]
    names = [tool["name"] for tool in tools]
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert [client.text(name) for name in names] == ["a.b", "a_b", "ü " + "x" * 80]
    assert tools[1] == {"name": "mcp0_a_b", "title": "Kept", "inputSchema": {"type": "object"}}
    assert run(f'{odd("odd-tools")}\nprint (tool_call "mcp0_a.b")') == ["a.b"]


def test_a_bridged_tool_runs_under_its_callers_profile(run, pipe):
    def write(name):
        return f'tool_call "mcp0_write_file" {{path: "{pipe.folder}/{name}", content: "x"}}'

    lines = run(f"""{ATTEMPT}{FILESYSTEM} "{pipe.folder}"
{write("before")}
print (attempt (fn: with_sandbox "strict" (fn: {write("inside")})))
{write("between")}
set_sandbox "strict"
print (attempt (fn: {write("after")}))
print (tool_call "mcp0_read_text_file" {{path: "{pipe.folder}/before"}})
""")
    assert sorted(path.name for path in pipe.folder.iterdir()) == ["before", "between"]
    assert "mcp call write_file" in lines[0] and lines[-1] == "x"


def test_set_sandbox_stops_an_instance_that_has_become_too_wide(run):
    lines = run(f"""{ATTEMPT}started: chan 1
{odd()} {{}} {{on_progress: (fn: send started true)}}
first: tool_call "mcp0_pid"
print (first == (tool_call "mcp0_pid"))
waiting: spawn attempt (fn: tool_call "mcp0_hang")
recv started
set_sandbox "strict"
print waiting
print (first == (tool_call "mcp0_pid"))
""")
    assert lines == [
        "true",
        "main.pipe: mcp call hang: the server was stopped because the sandbox narrowed",
        "false",
    ]


def test_a_host_program_can_learn_of_a_death_and_delay_the_restart(pipe):
    exits, starts = queue.Queue(), []

    def before_start():
        if starts:
            raise Fault("backing off")
        starts.append(True)

    supervisor = SimpleNamespace(
        before_request=lambda: None,
        before_start=before_start,
        on_ready=lambda: None,
        on_not_ready=lambda error: error,
        on_exit=exits.put,
    )
    settings = Settings(supervisor=supervisor)
    with Runtime(cwd=pipe.folder, environ=pipe.env, stdout=io.BytesIO()) as runtime:
        context = runtime.engine.context
        with context.task.threads.under(runtime.engine.operator.sandbox.root):
            connections = context.service(Connections)
            connections.use(connections.stdio(odd().split('"')[1::2], {}), "s_", settings)
        with pytest.raises(PipeError, match="out of cheese"):
            runtime.call("tool_call", "s_die")
        assert "exited with status 1" in exits.get(timeout=60)
        with pytest.raises(PipeError, match="backing off"):
            runtime.call("tool_call", "s_echo")
