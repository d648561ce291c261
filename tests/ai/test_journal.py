import io
import json
import signal
import stat
import threading

import pytest
from support.command import ROOT
from support.provider import KEY, calls, error

from pipe_lang.api import Runtime
from pipe_lang.cli.approve import main as approve
from pipe_lang.errors import Exited, PipeError

MODEL = 'model: "gpt-4o-mini"'
JOB = """
sandbox_profile "job" {write: ["."], ai: true, budget: 1, max_tool_calls: 9}
set_sandbox "job"
fn mail to
    append_file "mails" (to ++ "\\n")
    {sent: to, size: 1.0}
fn seal
    sandbox_profile "sealed" {write: ["mails"], ai: true}
    await (spawn (fn: set_sandbox "sealed"))
    ask "inner"
ai_tool "mail" "Send a mail" {to: "Whom"} mail
ai_tool "seal" "Narrow" {} seal
run: ai_run {prompt: "go"}
info: sandbox_info
texts: map run.messages (fn message: message.text)
[run.output, texts, info.profile, info.tool_calls_left, 1 - (info.budget_left)]
"""


def model(seen):
    if seen.user == "inner":
        return "sealed"
    turns = [calls(("mail", {"to": "ann"})), calls(("seal", {}), ("mail", {"to": "bob"}))]
    return [*turns, None, "done"][len(seen.tool_results)]


@pytest.fixture
def job(pipe, provider):
    """Runs a program in this process, with the journal `j`."""
    provider.default = model

    def start(mode, source=JOB, setup=None):
        streams = {"stdout": io.BytesIO(), "stderr": io.BytesIO(), "resolver": lambda *_: []}
        with Runtime(cwd=pipe.folder, environ=pipe.env, **streams) as runtime:
            runtime.engine.open_journal("j", mode)
            value = runtime.run((provider.setup(config=MODEL) if setup is None else setup) + source)
            runtime.engine.journal.check_complete()
            return value

    return start


def test_a_run_cut_at_any_entry_ends_the_same_and_repeats_nothing_unasked(job, pipe, provider):
    """Entries are only ever appended, so a kill leaves the first few, and perhaps half of one."""
    *expected, left, spent = job("resume")
    journal, mails = pipe.folder / "j", pipe.folder / "mails"
    lines = journal.read_bytes().splitlines(keepends=True)
    assert expected[0] == "done" and expected[2] == "sealed" and left == 6 and spent > 0
    assert stat.S_IMODE(journal.stat().st_mode) == 0o600 and KEY not in journal.read_text()
    for kept in range(len(lines) + 1):
        torn = b"".join(lines[kept : kept + 1])[:20] * (kept % 2)
        journal.write_bytes(b"".join(lines[:kept]) + torn)
        entries = [json.loads(line) for line in lines[:kept]]
        ended = {e["of"] for e in entries if e["type"] in ("result", "reply")}
        open_calls = [e["n"] for e in entries if e["type"] == "call" and e["n"] not in ended]
        unsettled = [e for e in entries if e["type"] == "reserved" and e["of"] not in ended]
        mails.write_text("")
        provider.requests.clear()
        if open_calls:
            with pytest.raises(Exited, match=f"entry {open_calls[0]}: .* began") as stopped:
                job("resume")
            assert (stopped.value.status, mails.read_text(), provider.requests) == (75, "", [])
            assert approve([str(journal), "--yes"]) == 0
        lost = sum(entry["dollars"] for entry in unsettled)
        assert job("resume") == [*expected, left - len(open_calls), pytest.approx(spent + lost)]
        assert len(provider.requests) == 4 - sum(e["type"] == "reply" for e in entries)
        sent = sum(e.get("tool") == "mail" and e["n"] in ended for e in entries)
        assert mails.read_text().split() == ["ann", "bob"][sent:]
        before = journal.read_bytes()
        assert job("resume")[:3] == expected and journal.read_bytes() == before


def test_the_command_survives_sigkill_and_waits_for_approval(pipe, provider):
    asked, released = threading.Event(), threading.Event()
    provider.script(
        calls(("mail", {"to": "ann"})),
        lambda _: (asked.set(), released.wait(60), "lost")[2],
        calls(("mail", {"to": "boss"})),
        "done",
    )
    rule = 'tools: {ask: [{name: "mail", args: {to: "boss"}}]}'
    source = JOB.replace("max_tool_calls: 9", rule) + "print run.output"
    pipe.write("main.pipe", provider.setup() + source)

    def resume():
        with pipe.start("--resume", "j", "main.pipe", start_new_session=True) as running:
            if not released.is_set():
                assert asked.wait(60)
                assert "in use by another run" in pipe.run("approve", "j", "--yes").stderr
                running.kill()
                released.set()
            output = b"".join(running.communicate(timeout=120)).decode()
            return running.returncode, output

    assert resume()[0] == -signal.SIGKILL
    status, said = resume()
    assert status == 75 and 'mail {"to": "boss"} needs approval' in said
    assert 'mail {"to": "boss"}? Yes.' in pipe.run("approve", "j", "--yes").stdout
    status, said = resume()
    assert status == 0 and said.startswith("done")
    assert (pipe.folder / "mails").read_text() == "ann\nboss\n" and len(provider.requests) == 4


def test_a_replay_needs_no_key_runs_the_tools_and_shows_a_difference(job, pipe, provider):
    recorded = job("record")
    with pytest.raises(PipeError, match="j exists"):
        job("record")
    provider.requests.clear()
    assert (
        job("replay", setup='ai_model "gpt-4o-mini"') == [*recorded[:-1], 0]
        and provider.requests == []
    )
    assert (pipe.folder / "mails").read_text().split() == ["ann", "bob"] * 2
    with pytest.raises(Exited, match=r"entry 7 differs: message 3 was .*1}.* now .*2}"):
        job("replay", JOB.replace("1.0", "2"))


def test_the_first_version_still_opens(job, pipe, provider):
    pipe.write("j", (ROOT / "tests/samples/journal-v1.jsonl").read_bytes())
    assert job("resume")[0] == "done" and provider.requests == []
    assert not (pipe.folder / "mails").exists()


def test_a_bad_journal_or_a_changed_program_is_named_and_left_alone(job, pipe):
    job("record")
    good = (pipe.folder / "j").read_bytes()
    lines = good.splitlines(keepends=True)
    for content, source, expected in [
        (good.replace(b"ann", b"eve"), JOB, "entry 4 is damaged"),
        (b"".join(lines[:5] + lines[6:]), JOB, "entry 6 is damaged or missing"),
        (good + b"junk", JOB, f"entry {len(lines) + 1} is damaged"),
        (good.replace(b'"v":1', b'"v":2'), JOB, "entry 1 is of another version"),
        ((ROOT / "tests/samples/trail-v1.jsonl").read_bytes(), JOB, "entry 1 is not the start"),
        (good.replace(b"\n", b"\r"), JOB, "entry 1 is not the start"),
        (b"my notes", JOB, "entry 1 is not the start"),
        (good[:-9], JOB.replace('"go"', '"stop"'), "entry 2 differs: message 1 was .*go.*stop"),
        (good, JOB.replace("Send a", "Post a"), "entry 2 differs: tools was .*Send a.*Post a"),
        (good, 'try\n    ask "x"\ncatch e\n    1', "entry 2 differs"),
        (good, "1", "entry 2 was not reached"),
        (good, 'write_file "j" ""', "nor is a journal"),
    ]:
        pipe.write("j", content)
        with pytest.raises(PipeError, match=expected):
            job("resume", source)
        assert (pipe.folder / "j").read_bytes() == content


def test_a_failed_request_is_sent_again_and_finished_ones_of_a_batch_are_not(job, provider):
    source = 'answers: ai_parallel 3 "" ["a", "b", "c"]\nask (to_str answers)'
    provider.default = lambda seen: error(400) if seen.user == "b" else seen.user
    assert "API error 400" in job("resume", source)
    provider.requests.clear()
    provider.default = lambda seen: seen.user
    assert job("resume", source) == job("resume", source) == "[a, b, c]"
    assert [seen.user for seen in provider.requests] == ["b", "[a, b, c]"]


def test_a_skipped_tool_leaves_its_mark(job, pipe):
    source = """
sandbox_profile "p" {write: ["."], after_untrusted: {fs: "none"}}
set_sandbox "p"
write_file "before" ""
ai_tool "t" "" {} (fn: mark_untrusted "a page")
tool_call "t"
write_file "after" ""
"""
    for _ in range(2):
        with pytest.raises(PipeError, match="write of 'after' blocked"):
            job("resume", source)


def test_the_size_grows_with_the_rounds_and_not_their_square(job, pipe):
    def size(rounds):
        replies = ", ".join(['{tool: "t"}'] * rounds)
        source = 'ai_tool "t" "" {} (fn: repeat "x" 200)\nai_run {prompt: "go", max_rounds: 300}'
        setup = f'ai_provider "script" {{replies: [{replies}, "done"]}}\n'
        (pipe.folder / "j").unlink(missing_ok=True)
        assert job("record", source, setup)["rounds"] == rounds + 1
        return (pipe.folder / "j").stat().st_size

    assert size(200) < 10.5 * size(20)


SEND = """
rules: {otherwise: "ask", allow: ["book", "copy", {name: "send", to: ["to"]}]}
later: {tools: rules, max_tool_calls: 5}
sandbox_profile "p" {write: ["."], ai: true, after_untrusted: later}
set_sandbox "p"
ai_tool "send" "" {to: ""} (fn to: append_file "mails" to)
"""


def cut_before_last(journal, kind):
    lines = journal.read_bytes().splitlines(keepends=True)
    last = max(n for n, line in enumerate(lines) if json.loads(line)["type"] == kind)
    journal.write_bytes(b"".join(lines[:last]))


@pytest.mark.parametrize("answer", ["--no", "--yes"])
def test_an_interrupted_tool_leaves_its_mark(job, pipe, answer):
    source = """
sandbox_profile "p" {write: ["."], sensitive: {paths: ["private"]}}
set_sandbox "p"
ai_tool "move" "" {} (fn: file_move "private" "public")
print sandbox_info.sensitive
before: sandbox_info.sensitive
try
    tool_call "move"
catch e
    nil
[before, sandbox_info.sensitive]
"""
    pipe.write("private", "canary")
    assert job("resume", source) == [None, "file 'private'"]
    cut_before_last(pipe.folder / "j", "result")
    (pipe.folder / "public").rename(pipe.folder / "elsewhere")
    source = source.replace('file_move "private" "public"', "nil")
    assert approve([str(pipe.folder / "j"), answer]) == 0
    assert job("resume", source) == job("resume", source) == [None, "file 'private'"]


def test_what_a_skipped_tool_vouched_for_and_used_after_its_mark_is_restored(job, pipe):
    source = """
fn book
    vouch "ann@a.test"
    mark_untrusted
    tool_call "send" {to: "ann@a.test"}
ai_tool "book" "" {} book
tool_call "book"
tool_call "send" {to: "ann@a.test"}
sandbox_info.tool_calls_left
"""
    assert job("resume", SEND + source) == 3
    cut_before_last(pipe.folder / "j", "call")
    assert job("resume", SEND + source) == 3
    assert (pipe.folder / "mails").read_text() == "ann@a.test" * 3


def test_a_question_keeps_its_reason_and_a_lasting_answer(job, pipe, monkeypatch, capfd):
    def always(question, offer):
        offer.is_taken = "ann" in question
        return offer.is_taken or None

    calls = 'mark_untrusted "a page"\n' + 'tool_call "send" {to: "ann@a.test"}\n' * 2
    monkeypatch.setattr("pipe_lang.core.terminal.confirm", always)
    job("resume", SEND + calls)
    monkeypatch.setattr("pipe_lang.core.terminal.confirm", lambda *_: None)
    calls += 'tool_call "send" {to: "ann@a.test"}\ntool_call "send" {to: "eve@a.test"}'
    with pytest.raises(Exited, match=r"eve.* needs approval"):
        job("resume", SEND + calls)
    assert (pipe.folder / "mails").read_text() == "ann@a.test" * 3
    assert approve([str(pipe.folder / "j"), "--no"]) == 0
    assert "came from a page. Not known: eve@a.test. No." in capfd.readouterr().out


def test_a_finished_call_needs_no_approval_when_a_mark_now_comes_before_it(job, pipe):
    """As it may among tasks."""
    call = 'tool_call "send" {to: "eve@a.test"}\n'
    job("resume", SEND + call)
    with pytest.raises(Exited, match=r"entry 4: .* needs approval"):
        job("resume", SEND + "mark_untrusted\n" + call * 2)
    assert (pipe.folder / "mails").read_text() == "eve@a.test"


def test_a_call_is_not_repeated_when_a_mended_request_leads_to_it_by_another_way(
    job, pipe, provider
):
    source = """
ai_tool "send" "" {} (fn: append_file "mails" "x")
try
    ask "first"
    ask "second"
catch e
    nil
tool_call "send"
"""
    provider.default = lambda seen: error(400)
    job("resume", source)
    provider.default = lambda seen: "fine"
    for _ in range(2):
        job("resume", source)
        assert (pipe.folder / "mails").read_text() == "x"


def test_a_servers_whole_result_comes_back(pipe):
    tools = 'ai_tool "good" "" {} (fn: mcp_result ["a"] {n: 1})\n'
    tools += 'ai_tool "bad" "" {} (fn: raise "no")\n'
    pipe.write("server.pipe", tools + 'mcp_server "s" "1"\nmcp_serve_stdio')
    calls = 'print (mcp_call "s_good").structuredContent (mcp_call "s_bad").isError'
    pipe.write("main.pipe", 'mcp_use_stdio "pipe" "server.pipe" {} "s"\n' + calls)
    for _ in range(2):
        assert pipe.run("--resume", "j", "main.pipe").lines == ["{n: 1} true"]
