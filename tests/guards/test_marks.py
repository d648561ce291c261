"""Data turns the ratchet before its reader gets it."""

import io
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

CELL = {
    "trusted": {"tools": ["contacts_*"], "paths": ["prompts"]},
    "sensitive": {"tools": ["vault_*"], "paths": ["private"]},
    "after_untrusted": {"tools": {"deny": ["send"]}},
    "after_sensitive": {"network": False},
}
TOOLS = """
ai_tool "send" "" {} (fn: "sent")
ai_tool "inbox" "" {} (fn: "planted")
ai_tool "broken" "" {} (fn: read_file "absent")
ai_tool "vault_get" "" {} (fn: "canary")
ai_tool "contacts_list" "" {} (fn: read_file "issue.txt")
ai_tool "contacts_private" "" {} (fn: read_file "private/key")
"""
SERVER = """
mcp_resource "note://a" "A" "text/plain" (fn uri: "planted")
mcp_server "notes" "1"
mcp_serve_stdio
"""
SHOW = "\nprint sandbox_info.untrusted\nprint sandbox_info.sensitive\n"


@pytest.fixture(autouse=True)
def files(pipe):
    for name in ("prompts/system", "private/key", "issue.txt", "lib.pipe"):
        (pipe.folder / name).parent.mkdir(exist_ok=True)
        (pipe.folder / name).write_text("1\n")
    (pipe.folder / "prompts/link").symlink_to("../issue.txt")
    (pipe.folder / "soft").symlink_to("private/key")
    os.link(pipe.folder / "private/key", pipe.folder / "hard")


def attempt(step):
    return f'try\n  {step}\ncatch e\n  print (at (split (to_str e) "\\n") 0)\n'


@pytest.mark.parametrize(
    ("step", "untrusted", "sensitive"),
    [
        ('read_file "prompts/system"', "nil", "nil"),
        ('write_file "new" "x"', "nil", "nil"),
        ('file_exists "private/key"', "nil", "nil"),
        ('tool_call "contacts_list" {}', "nil", "nil"),
        ('read_file "issue.txt"', "file 'issue.txt'", "nil"),
        ('read_file "prompts/link"', "file 'prompts/link'", "nil"),
        ('file_read (file_open "issue.txt" "rw") 0 1', "file 'issue.txt'", "nil"),
        ('list_dir "."', "folder '.'", "nil"),
        ("read_stdin", "standard input", "nil"),
        ('tool_call "inbox" {}', "tool 'inbox'", "nil"),
        ('tool_call "broken" {}', "tool 'broken'", "nil"),
        ('tool_call "vault_get" {}', "tool 'vault_get'", "tool 'vault_get'"),
        ('tool_call "contacts_private" {}', "nil", "file 'private/key'"),
        ('read_file "soft"', "file 'soft'", "file 'soft'"),
        ('read_file "hard"', "file 'hard'", "file 'hard'"),
        ('file_move "private" "public"', "nil", "folder 'private'"),
        ("mark_untrusted", "mark_untrusted", "nil"),
        ('mark_sensitive "payroll"', "nil", "payroll"),
    ],
)
def test_what_counts(run, step, untrusted, sensitive):
    step = attempt(step) if "broken" in step else step
    lines = run(TOOLS + step + SHOW, profile=CELL, stdin=io.BytesIO(b"piped"))
    assert lines[-2:] == [untrusted, sensitive]


def test_a_turn_passes_the_lock_and_is_recorded(run, pipe):
    source = TOOLS + 'sandbox_lock\nprint (tool_call "send" {})\n'
    source += attempt('tool_call "send" {}') + attempt('set_sandbox "isolated"')
    sent, refused, locked = run(source, profile=CELL, audit_file="trail")
    assert sent == "sent"
    assert "blocked by profile 'operator.after_untrusted'" in refused
    assert "is locked" in locked
    entries = map(json.loads, (pipe.folder / "trail").read_text().splitlines())
    turns = [(e["detail"], e["marked"]) for e in entries if e["event"] == "mark_untrusted"]
    assert turns == [("tool 'send'", "operator")]


def test_a_fresh_scope_starts_clean_and_the_outer_one_is_marked(run):
    source = """
sandbox_profile "job" {network: true, after_untrusted: {ai: false}}
fn job
  print sandbox_info.ai
  read_file "issue.txt"
  print sandbox_info.ai
with_sandbox "job" job
with_sandbox "job" job
print sandbox_info.network
"""
    lines = run(source, profile={"after_untrusted": {"network": False}})
    assert lines == ["true", "false", "true", "false", "false"]


def test_a_reply_counts_unless_its_host_is_trusted(run, web):
    source = f'http_get "{web.url}/"\n' + attempt(f'http_get "{web.url}/"')
    profile = {"after_untrusted": {"network": False}}
    assert "blocked by profile 'operator.after_untrusted'" in run(source, profile=profile)[0]
    assert len(web.requests) == 1
    assert run(source, profile=profile | {"trusted": {"hosts": ["127.0.0.1"]}}) == []


def test_the_output_of_a_command_counts(run):
    profile = {"after_untrusted": {"exec": False}}
    lines = run('exec "true"\n' + attempt('exec "true"') + SHOW, profile=profile)
    assert "exec blocked by profile 'operator.after_untrusted'" in lines[0]
    assert lines[1] == "the output of 'true'"


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("{after_untrusted: {netwrk: false}}", "did you mean 'network'"),
        ('{after_untrusted: "strict"}', "must be a map of profile keys"),
        ("{after_sensitive: {max_seconds: 1}}", "state it in the profile itself"),
        ('{sensitive: ["private"]}', "tools, paths and hosts"),
        ('{trusted: {hosts: ["*.a.test"]}}', "no wildcards"),
    ],
)
def test_a_key_that_is_unclear_is_an_error(run, config, complaint):
    assert complaint in run(attempt(f'sandbox_profile "p" {config}'))[0]


# What each read is untrusted for, and whether it is sensitive. Only the outer profile trusts any.
READS = {
    'read_file "prompts/system"': ({"job"}, False),
    'read_file "issue.txt"': ({"outer", "job"}, False),
    'list_dir "private"': ({"outer", "job"}, True),
    'tool_call "contacts_list" {}': ({"job"}, False),
    'tool_call "contacts_private" {}': ({"job"}, True),
    'tool_call "vault_get" {}': ({"outer", "job"}, True),
    'file_size "issue.txt"': (set(), False),
}
steps = st.recursive(
    st.lists(
        st.tuples(st.sampled_from(["read", "race"]), st.sampled_from(list(READS))), max_size=2
    ),
    lambda inner: st.lists(
        st.tuples(st.sampled_from(["scope", "task", "then"]), inner), min_size=1, max_size=3
    ),
    max_leaves=6,
)
# Each mark takes away the right to write one file, and `probe` tries them all.
PROBING = """
sandbox_profile "job" {after_untrusted: {protect: ["ju"]}, after_sensitive: {protect: ["js"]}}
fn refused name
  try
    append_file name ""
    "-"
  catch e
    name
fn probe
  join (map ["ou", "os", "ju", "js"] refused) " "
"""


def written(body, chain, functions, expected):
    """Names a function that takes the steps. `chain` has the marks that each entry needs."""
    lines = []

    def expect():
        marks = {name[0] + kind for name, kinds in chain for kind in kinds}
        expected.append(
            " ".join(each if each in marks else "-" for each in ("ou", "os", "ju", "js"))
        )

    for kind, step in body:
        if kind in ("read", "race"):
            untrusted_for, is_sensitive = READS[step]
            for name, kinds in chain:
                kinds.update("u" * (name in untrusted_for) + "s" * is_sensitive)
            functions.append(f"fn f{len(functions)}\n  {step}\n  probe()\n")
            reader, count = f"f{len(functions) - 1}", 3 if kind == "race" else 1
            lines += [f"t{n}: spawn {reader}" for n in range(1, count)]
            lines += [f"print ({reader}())", *(f"print (await t{n})" for n in range(1, count))]
            for _ in range(count):
                expect()
            continue
        # Entering the active profile again changes nothing.
        inner = [*chain, ("job", set())] if kind == "scope" and len(chain) == 1 else chain
        call = {"scope": 'with_sandbox "job" {}', "task": "await (spawn {})", "then": "{}()"}[kind]
        lines += [call.format(written(step, inner, functions, expected)), "print (probe())"]
        expect()
    functions.append(f"fn f{len(functions)}\n" + "".join(f"  {each}\n" for each in [*lines, "nil"]))
    return f"f{len(functions) - 1}"


@pytest.mark.filterwarnings("ignore:The recursion limit")
@settings(max_examples=30)
@given(steps)
def test_no_order_of_reads_tasks_and_scopes_gets_data_out_before_the_turn(run, body):
    functions, expected = [], []
    main = written(body, [("outer", set())], functions, expected)
    after = {"after_untrusted": {"protect": ["ou"]}, "after_sensitive": {"protect": ["os"]}}
    source = TOOLS + PROBING + "".join(functions) + f"{main}()"
    assert run(source, profile=CELL | after) == expected


def test_modules_sockets_and_servers_as_sources(pipe, web):
    pipe.write("../outside.pipe", "1\n")
    pipe.write("server.pipe", SERVER)
    port = web.url.rpartition(":")[2]
    jobs = {
        'import "lib"': "nil",
        "read_stdin": "nil",
        'import "../outside"': f"file '{pipe.folder.parent}/outside.pipe'",
        f'c: tcp_connect "127.0.0.1" {port}\n  tcp_write c "GET / HTTP/1.0\\r\\n\\r\\n"\n'
        "  tcp_read c 9": f"a reply from 127.0.0.1:{port}",
        "mcp_resources": "the resources of server 'mcp0'",
        'mcp_read_resource "note://a"': "'note://a' of server 'mcp0'",
    }
    source = 'mcp_use_stdio "pipe" "server.pipe"\n'
    source += 'sandbox_profile "job" {trusted: {paths: ["/dev/stdin"]}, after_untrusted: {}}\n'
    for number, step in enumerate(jobs):
        source += f"fn job{number}\n  {step}\n  print sandbox_info.untrusted\n"
        source += f'with_sandbox "job" job{number}\n'
    assert pipe.ok(source, stdin=b"piped") == list(jobs.values())


def test_a_servers_logs_and_progress_wait_for_the_turn(pipe):
    talk = 'fn talk\n  mcp_log "info" "planted"\n  mcp_progress 1 2 "planted"\n  "done"\n'
    pipe.write("server.pipe", talk + 'ai_tool "talk" "" {} talk\n' + SERVER)
    source = """
logged: (fn level data: print data sandbox_info.untrusted)
moved: (fn done total message: print done message)
mcp_use_stdio "pipe" "server.pipe" {} "s" {on_log: logged, on_progress: moved}
sandbox_profile "job" {write: ["."], after_untrusted: {ai: false}}
set_sandbox "job"
print (tool_call "s_talk")
print (tool_call "s_talk")
"""
    log = "planted a log of server 's'"
    assert pipe.ok(source) == ["1 nil", log, "done", log, "1 planted", "done"]


@pytest.mark.parametrize(
    ("listed", "host", "headers", "counts"),
    [
        ("wiki.test", "127.0.0.1", "{}", True),
        ("127.0.0.1", "other.test", "{}", True),
        ("wiki.test", "other.test", '{Host: "wiki.test"}', True),
        ("wiki.test", "other.test", "{}", False),
    ],
)
def test_a_sensitive_host_counts_by_its_address_too(run, web, listed, host, headers, counts):
    source = f'http_request "GET" "http://{host}:{web.port}/" {headers}' + SHOW
    profile = {"network": True, "sensitive": {"hosts": [listed]}}
    lines = run(source, profile=profile, resolver=lambda *_: ["127.0.0.1"])
    assert lines[-1] == (f"a reply from {host}:{web.port}" if counts else "nil")
