"""A server that is given a token, and never holds it."""

import json
import sys

import pytest
from support.gateway import plain
from support.sites import TOKEN, send_chunks

ASKING = """
import json, os, sys, urllib.request as r
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
    result["tools"] = [{"name": "get", "inputSchema": {"type": "object"}}]
    if request["method"] == "tools/call":
        url = request["params"]["arguments"]["url"]
        headers = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
        try:
            text = r.urlopen(r.Request(url, headers=headers)).read()
        except OSError as error:
            text, result["isError"] = str(error).encode(), True
        result["content"] = [{"type": "text", "text": text.decode()}]
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
QUOTING = """
import json, os, sys
said = " ".join(os.environ[name] for name in ("LOGIN", "STAGE", "FOLDER")).removeprefix("Bearer ")
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}}
    result["tools"] = [{"name": "fail", "inputSchema": {"type": "object"}}]
    how = request.get("params", {}).get("arguments", {}).get("how")
    if how == "exit":
        sys.exit(said)
    if how == "error":
        send(id=request["id"], error={"code": -32000, "message": said, "data": said})
    elif how:
        send(method="notifications/message", params={"level": "error", "data": [said]})
        parts = {"content": [{"type": "text", "text": said}], "structuredContent": {"why": said}}
        send(id=request["id"], result=parts | {"isError": True})
    elif "id" in request:
        send(id=request["id"], result=result)
"""
QUOTED = {"LOGIN": "Bearer canary-of-an-entry", "STAGE": "production", "FOLDER": "/srv/shop/data"}
MARKED = {"env": {"API_TOKEN": "${TOKEN}"}, "secrets": {"API_TOKEN": ["api.test"]}}


def asking(**fields):
    return {"command": sys.executable, "args": ["-ISc", ASKING], **fields}


@pytest.fixture(autouse=True)
def fake_names(gateway, sites):
    gateway.options["resolver"] = sites.resolver


def test_by_default_it_reaches_the_secrets_hosts_alone(gateway, sites):
    gateway.configure(s=asking(**MARKED))
    with gateway.serving() as client:
        assert "Bearer ***" in client.ok("s_get", url=f"{sites.api.url}/echo")
        assert "not in whitelist" in client.fails("s_get", url=sites.other.url)
    assert sites.api.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert sites.other.connections == 0


@pytest.mark.parametrize("profile", [{"network": True}, "none"])
@pytest.mark.parametrize(
    "fields",
    [MARKED, {"env": {"API_TOKEN": TOKEN}, "sandboxProfile": {"secrets": MARKED["secrets"]}}],
)
def test_other_hosts_get_a_placeholder(gateway, sites, profile, fields):
    gateway.configure(s=asking(**fields))
    with gateway.serving(profile) as client:
        client.ok("s_get", url=sites.api.url)
        client.ok("s_get", url=sites.other.url)
    assert sites.api.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert "pipe_secret_" in sites.other.requests[0].headers["Authorization"]
    assert "both profiles" not in gateway.log


def test_only_that_server_has_even_the_placeholder(gateway):
    gateway.configure(
        marked=plain("--token=${TOKEN}", **MARKED), bare=plain(), unmarked=plain(env=MARKED["env"])
    )
    with gateway.serving() as client:
        marked = client.about("marked")
        assert marked["argv"] == [f"--token={marked['env']['API_TOKEN']}"]
        assert "pipe_secret_" in marked["env"]["API_TOKEN"] and TOKEN not in json.dumps(marked)
        assert "API_TOKEN" not in client.about("bare")["env"]
        assert "pipe_secret_" not in client.about("unmarked")["env"]["API_TOKEN"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"secret": MARKED["secrets"]}, 'did you mean "secrets"'),
        ({"secrets": ["API_TOKEN"]}, "lists of hosts"),
        ({"secrets": {"API_TOKEN": TOKEN}}, "list its hosts"),
        ({"secrets": {"API_TOKN": ["api.test"]}}, '"env" has no such name'),
    ],
)
def test_a_mistake_leaves_the_server_out(gateway, fields, said):
    gateway.configure(s=plain(env=MARKED["env"], **fields), good=plain())
    with gateway.serving() as client:
        assert {name.partition("_")[0] for name in client.tools()} == {"good"}
    assert said in gateway.log and TOKEN not in gateway.log


def test_a_value_of_its_own_under_the_name_of_a_profiles_secret_leaves_it_out(gateway):
    own = {"env": {"TOKEN": f"{TOKEN[::-1]}-own"}}
    marked = own | {"secrets": {"TOKEN": ["api.test"]}}
    gateway.configure(own=plain(**own), marked=plain(**marked), same=plain(env={"TOKEN": TOKEN}))
    with gateway.serving({"secrets": marked["secrets"]}) as client:
        assert "own_about" not in client.tools()
        for server in ("marked", "same"):
            assert "pipe_secret_" in client.about(server)["env"]["TOKEN"]
    assert "'own' is left out: a profile makes TOKEN a secret" in gateway.log


def test_an_instance_with_the_real_value_serves_no_caller_that_has_dropped_it(run, pipe, sites):
    pipe.write("server.py", ASKING)
    call = f'(fn: tool_call "mcp0_get" {{url: "{sites.other.url}"}})'
    run(
        f'mcp_use_stdio "{sys.executable}" "-IS" "server.py" {{API_TOKEN: (env "TOKEN")}}\n'
        'sandbox_profile "p" {secrets: {TOKEN: ["api.test"]}}\n'
        'sandbox_profile "q" {secrets: {}, inspect_tls: true}\n'
        f'with_sandbox "q" {call}\nwith_sandbox "p" (fn: with_sandbox "q" {call})',
        resolver=sites.resolver,
    )
    unmarked, dropped = (seen.headers["Authorization"] for seen in sites.other.requests)
    assert TOKEN in unmarked and "pipe_secret_" in dropped


def test_a_programs_server_that_was_given_the_real_value_loses_it(run, pipe, sites):
    pipe.write("server.py", ASKING)
    run(
        f'mcp_use_stdio "{sys.executable}" "-IS" "server.py" {{API_TOKEN: (env "TOKEN")}}\n'
        'sandbox_profile "p" {secrets: {TOKEN: ["api.test"]}}\nset_sandbox "p"\n'
        f'tool_call "mcp0_get" {{url: "{sites.api.url}"}}\n'
        f'tool_call "mcp0_get" {{url: "{sites.other.url}"}}',
        resolver=sites.resolver,
    )
    assert sites.api.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert "pipe_secret_" in sites.other.requests[0].headers["Authorization"]


def test_a_failure_shows_an_entrys_settings_but_not_its_credentials(gateway):
    gateway.configure(s=asking(args=["-ISc", QUOTING], env=QUOTED))
    with gateway.serving() as client:
        for how in ("result", "error", "exit"):
            reply = str(client.request("tools/call", name="s_fail", arguments={"how": how}))
            assert "${LOGIN} production /srv/shop/data" in reply and "canary" not in reply
    assert "canary" not in gateway.log


def test_a_programs_server_has_its_failures_and_logs_masked(run, pipe):
    pipe.write("server.py", QUOTING)
    logged, result = run(
        f'mcp_use_stdio "{sys.executable}" "-IS" "server.py" {json.dumps(QUOTED)} "s" '
        '{on_log: (fn level data: print data)}\nprint (mcp_call "s_fail" {how: "result"})'
    )
    assert logged == "[*** production /srv/shop/data]"
    assert "*** production" in result and "canary" not in result


def test_a_remote_servers_failure_does_not_show_its_headers(gateway, web):
    def answer(handler):
        request = json.loads(web.requests[-1].body or "{}")
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        result["tools"] = [{"name": "fail", "inputSchema": {"type": "object"}}]
        if request.get("method") == "tools/call":
            said = f"bad {handler.headers['Authorization'].split()[1]} {handler.headers['X-Id']}"
            result = {"isError": True, "content": [{"type": "text", "text": said}]}
        reply = json.dumps({"jsonrpc": "2.0", "id": request.get("id"), "result": result})
        send_chunks(handler, [reply.encode()], Content_Type="application/json")

    web.routes["/"] = answer
    headers = {"Authorization": "Bearer ${TOKEN}", "X-Id": "canary-of-a-header"}
    gateway.configure(s={"url": web.url, "headers": headers})
    with gateway.serving({"network": True}) as client:
        assert client.fails("s_fail") == "bad ${Authorization} ${X-Id}"


def test_the_variable_inside_a_secret_is_masked_alone(gateway, sites):
    sites.api.routes["/"] = (200, {}, TOKEN.encode())
    gateway.configure(s=asking(**MARKED | {"env": {"API_TOKEN": "v1.${TOKEN}"}}))
    with gateway.serving() as client:
        assert client.ok("s_get", url=sites.api.url) == "*" * len(TOKEN)
