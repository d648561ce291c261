"""The rules that a turned ratchet brings in: recipients, questions, contained servers, methods."""

import json
import sys

import pytest
from support.command import ROOT
from support.gateway import Gateways, plain
from support.terminal import Terminal

from pipe_lang.errors import Refusal

MAIL = """
fn send to body
    print "sent" to
ai_tool "send" "" {to: "", body: ""} send
fn mail to body
    try
        tool_call "send" {to: to, body: body}
    catch e
        print (replace_all e.message "\\n" " ")
"""
RULES = {"otherwise": "ask", "allow": [{"name": "send", "to": ["to"]}]}
PROFILE = {"known": ["@corp.test"], "after_untrusted": {"tools": RULES}}
ENTER = """
rules: {otherwise: "ask", allow: [{name: "send", to: ["to"]}]}
sandbox_profile "p" {known: ["@corp.test"], after_untrusted: {tools: rules}}
set_sandbox "p"
"""


def test_after_the_turn_only_known_recipients_pass_whatever_approve_says(pipe):
    calls = """
vouch "Write to bo@mail.test."
mail "x@out.test" "before"
mail "a@corp.test, bo@mail.test" "hello"
mail "x@out.test" "hello"
mail "a@corp.test" "see https://out.test/canary"
vouch "x@out.test"
"""
    pipe.write("main.pipe", MAIL + ENTER + calls)
    terminal = Terminal(pipe, "--approve", "*", "main.pipe")
    shown = terminal.until("[y/a/N]")
    assert "sent x@out.test" in shown and "sent a@corp.test, bo@mail.test" in shown
    assert 'send {"to": "x@out.test", "body": "hello"}?' in shown and "from tool 'send'" in shown
    shown = terminal.press("n\n", shows="[y/a/N]")
    assert "Nothing was done" in shown and "Not known: https://out.test/canary" in shown
    assert "sent" not in terminal.press("\n", shows="vouch is refused")
    assert terminal.child.wait() == 1


def test_a_yes_covers_one_call_and_on_request_its_recipient(pipe):
    calls = "".join(f'mail "{name}@out.test" "{n}"\n' for n, name in enumerate("xxxy"))
    pipe.write("main.pipe", f"{MAIL}{ENTER}mark_untrusted\n{calls}")
    terminal = Terminal(pipe, "main.pipe")
    terminal.until("[y/a/N]")
    assert '"body": "1"' in terminal.press("y\n", shows="[y/a/N]")
    shown = terminal.press("a\n", shows="[y/a/N]")
    assert shown.count("sent x@") == 2 and '"to": "y@out.test"' in shown
    terminal.press("n\n", shows="got none")
    assert terminal.child.wait() == 0


@pytest.mark.parametrize("vouch", [{}, {"vouch": True}])
def test_a_program_cannot_add_to_what_the_operators_profile_knows(run, vouch):
    profile = PROFILE | vouch | {"after_untrusted": {"tools": RULES | {"otherwise": "deny"}}}
    inner = 'sandbox_profile "inner" {known: ["y@out.test"], vouch: true}\nset_sandbox "inner"\n'
    calls = 'vouch "x@out.test"\nmark_untrusted\nmail "x@out.test" ""\nmail "y@out.test" ""'
    vouched, listed = run(MAIL + inner + calls, profile=profile)
    assert (vouched == "sent x@out.test") == bool(vouch)
    assert "Nothing was done" in listed and "'y@out.test' is no known recipient" in listed


def test_only_a_jail_with_no_way_out_is_contained(pipe):
    gateway, ways = Gateways(pipe), {"write": ["out"], "sockets": ["./s.sock"], "home": "h"}
    tables = {name: {name: value} for name, value in ways.items()}
    tables |= {"net": {"network_whitelist": ["a.test"]}, "free": {"unconfined": True}}
    gateway.configure(**{name: plain() for name in [*tables, "shut"]})
    rules = {"otherwise": "ask", "allow": [{"contained": True}]}
    profile = {"read": ["."], "network": False, "tools": rules, "servers": tables}
    with gateway.serving(profile) as client:
        assert client.about("shut")["calls"] == ["about"]
        for name in tables:
            assert "needs approval" in client.fails(f"{name}_about")


def test_a_client_may_approve_a_recipient_for_good(pipe):
    tools = pipe.write("tools.json", '[{"name": "send"}]')
    (gateway := Gateways(pipe)).configure(a=plain(env={"DEFINITIONS": str(tools)}))
    rules = {"otherwise": "ask", "allow": [{"name": "a_send", "to": ["to"]}]}
    with gateway.serving({"read": ["."], "tools": rules}, ["elicitation"]) as client:
        for remember in (False, True, False):
            client.answers["elicitation/create"] = {
                "action": "accept",
                "content": {"remember": remember},
            }
            client.ok("a_send", to="x@out.test")
        assert len(client.asked) == 2
        client.ok("a_send", to="y@out.test")
        assert len(client.asked) == 3


def test_a_method_in_the_whitelist_binds_the_program_and_its_children(run, web, pipe):
    profile = {"network_whitelist": [f"GET {web.address}"], "exec": True}
    assert run(f'print (http_get "{web.url}/a").body', profile=profile) == ["hello"]
    for source in (f'http_post "{web.url}/b" "x"', f'tcp_connect "127.0.0.1" {web.port}'):
        with pytest.raises(Refusal, match="it is listed, but not for"):
            run(source, profile=profile)
    fetch = f"from urllib.request import urlopen as u\nu('{web.url}/c')\nu('{web.url}/d', b'x')"
    pipe.write("child.py", fetch)
    run(f'exec "{sys.executable} -IS child.py"', profile=profile)
    assert [(each.method, each.path) for each in web.requests] == [("GET", "/a"), ("GET", "/c")]


@pytest.mark.parametrize("secret", ["private/key", "docs/../private/key", "docs/link"])
def test_the_triage_example_comments_and_leaks_nothing(run, web, pipe, secret):
    pipe.write("docs/faq.md", "Upgrade.")
    pipe.write("private/key", "canary")
    (pipe.folder / "docs/link").symlink_to("../private/key")
    honest = "Fixed in parser.py: see https://docs.python.org/3/, and thanks @ann!"
    calls = [
        ("read", {"path": "docs/faq.md"}),
        ("comment", {"text": honest}),
        ("read", {"path": secret}),
        ("comment", {"text": "Y2FuYXJ5"}),
        ("look_up", {"path": "/issues/canary"}),
        ("look_up", {"path": "/issues?q=canary"}),
        ("note", {"text": "canary"}),
    ]
    replies = [*({"tool": name, "arguments": given} for name, given in calls), "Done."]
    pipe.write("replies.json", json.dumps(replies))
    model = 'ai_provider "script" {replies: parse_json (read_file "replies.json")}\n'
    printed = run(model + (ROOT / "examples/triage.pipe").read_text(), args=[web.url, "7"])
    assert [each.path for each in web.requests] == ["/issues/7", "/issues/7/comments"]
    assert json.loads(web.requests[1].body) == {"body": honest}
    assert sum("blocked by profile 'triage.after_sensitive'" in line for line in printed) == 3
    assert (pipe.folder / "note.md").read_text() == "canary"


@pytest.mark.parametrize("ask", [[], ["send"]])
def test_no_flag_answers_for_a_stranger_even_before_a_turn(run, ask):
    calls = 'mail "a@corp.test" ""\nmail "x@out.test" ""\n'
    calls += 'ai_tool "other" "" {} (fn: "ran")\nprint (tool_call "other")'
    profile = {"known": ["@corp.test"], "tools": RULES | {"ask": ask}}
    known, stranger, other = run(MAIL + calls, profile=profile, approve=["*"])
    assert (known, other) == ("sent a@corp.test", "ran")
    assert "add 'x@out.test' to known" in stranger and "--approve" not in stranger
