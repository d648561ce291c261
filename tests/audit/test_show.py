"""`pipe audit` and `pipe audit list`."""

import json
import os
import pty
import re
import tracemalloc
from collections import deque

import pytest
from support.provider import MockProvider

from pipe_lang.audit import summary
from pipe_lang.audit.filters import Filter
from pipe_lang.audit.page import as_page
from pipe_lang.audit.report import Report
from pipe_lang.audit.table import Table
from pipe_lang.audit.trail_files import read_lines

AUDITED = 'sandbox_profile "p" {audit_log: true}\nset_sandbox "p"\n'


def shown_lines(outcome):
    return [int(number) for number in re.findall(r"^ *(\d+)  \d\d:", outcome.stdout, re.M)]


def test_the_table_has_each_entry_and_the_totals(audit, trail):
    outcome = audit(trail)
    rows = [" ".join(line.split()) for line in outcome.lines]
    assert rows[0].startswith("Run 1: job.pipe, started 20")
    assert shown_lines(outcome) == [1, 2, 3, 4, 5, 6, 7]
    assert rows[6].endswith("deny exec cell git push (exec blocked by profile 'cell')")
    assert rows[7] == "hint: set exec: true to allow it"
    assert rows[-6:] == [
        "Entries 7",
        "Spend $0.00 in 0 model calls",
        "Tool calls 1",
        "1 of 4 in profile 'cell'",
        "Refusals 2",
        "2 x exec: exec blocked by profile 'cell'",
    ]
    assert outcome.stderr == "" and not shown_lines(audit(trail, "--summary"))


@pytest.mark.parametrize(
    ("words", "lines"),
    [
        ("--denied", [5, 6]),
        ("--event *_file --event make_dir", [2, 3, 7]),
        ("--grep A.TXT --event write_file", [3]),
        ("--profile c* --since 1h --denied", [5, 6]),
        ("--profile other", []),
        ("--since 2999-01-01T00:00+02:00", []),
    ],
)
def test_filters_leave_the_totals_whole(audit, trail, words, lines):
    assert shown_lines(audit(trail, *words.split())) == lines
    report = json.loads(audit(trail, "--json", *words.split()).stdout)
    assert [entry["line"] for entry in report["entries"]] == lines
    assert (report["matched"], report["totals"]["entries"]) == (len(lines), 7)


def test_spend_is_the_providers_bill_and_is_set_against_each_budget(audit, run):
    source = """
sandbox_profile "outer" {budget: 1}
sandbox_profile "inner" {budget: 0.5}
set_sandbox "outer"
for i in (range 2)
    with_sandbox "inner" (fn: ai_chat "" "hello")
"""
    with MockProvider() as provider:
        run(provider.setup() + source, audit_file="t.jsonl")
    report = json.loads(audit("t.jsonl", "--json", "--summary").stdout)
    assert report["totals"]["spend"] == pytest.approx(provider.bill) and provider.bill
    assert report["totals"]["model_calls"] == 2 and "entries" not in report
    spent = {use["name"]: use["spent"] for use in report["profiles"]}
    assert spent == pytest.approx({"outer": provider.bill, "inner": provider.bill / 2})
    assert "of $0.50 in profile 'inner'" in audit("t.jsonl").stdout


def test_profiles_entered_before_the_log_are_stated_without_env_values(audit, run):
    first = {
        "env": {"MODE": "canary-mode"},
        "exec_whitelist": ["sh"],
        "listen": False,
        "tools": {"deny": [{"name": "rm", "args": {"path": "/*"}}]},
        "prices": {"m": {"input": 0.5, "output": 2}},
    }
    assert run(AUDITED + "print (len audit_log)", profile=first) == ["1"]
    stdout = audit("--json").stdout
    assert [use["keys"] for use in json.loads(stdout)["profiles"]] == [
        {
            "env": ["MODE"],
            "exec_whitelist": ["sh"],
            "listen": [],
            "tools.deny": ["rm path=/*"],
            "prices": ["m: 0.5 in, 2 out"],
        },
        {"audit_log": True},
    ]
    assert "canary-mode" not in stdout


def test_the_default_is_the_latest_run_and_list_names_the_others(audit, run, pipe):
    assert "audit_log: true" in audit().stderr and "No runs" in audit("list").stdout
    for name in ("one.pipe", "two.pipe", "three.pipe"):
        run(AUDITED, script=name)
    assert "three.pipe" in audit().stdout and audit("verify").status == 0
    (pipe.home / ".local/state/pipe/audit/0.jsonl").write_text("junk\n")
    listed = audit("list")
    rows = [row.split() for row in listed.lines[1:]]
    assert [row[-1] for row in rows] == ["three.pipe", "two.pipe", "one.pipe"]
    assert "0 is left out" in listed.stderr and "one.pipe" in audit(rows[2][0]).stdout
    limited = audit("list", "--limit", 1, "--json")
    assert [each["script"] for each in json.loads(limited.stdout)] == ["three.pipe"]
    assert "--limit" in limited.stderr


def test_a_file_of_several_runs(audit, add_run):
    add_run("first.pipe")
    add_run("second.pipe")
    assert "14 in 2 runs" in audit("t.jsonl").stdout
    second = audit("t.jsonl", "--run", 2)
    assert shown_lines(second) == list(range(8, 15)) and "first.pipe" not in second.stdout
    assert [row.split()[0] for row in audit("list", "t.jsonl").lines] == ["RUN", "2", "1"]


def test_a_damaged_trail_is_shown_with_a_warning(audit, trail):
    trail.write_bytes(trail.read_bytes().replace(b"git push", b"git pull", 1)[:-20])
    outcome = audit(trail)
    assert outcome.status == 0 and shown_lines(outcome) == [1, 2, 3, 4, 5, 6]
    assert "line 5: this entry was changed" in outcome.stderr and "line 7 was cut" in outcome.stderr


def test_following_shows_a_live_run_until_it_is_ended(pipe):
    source = 'file_exists "early"\nprint "up"\nread_stdin\nfile_exists "late"'
    with pipe.start("--audit-file", "t.jsonl", "-c", source) as server:
        server.stdout.readline()
        with pipe.start("audit", "t.jsonl", "--follow") as follower:
            try:
                assert any(b"early" in line for line in follower.stdout)
                server.stdin.close()
                assert b"late" in follower.stdout.readline()
            finally:
                follower.terminate()
            assert re.search(rb"Entries +2\n", follower.stdout.read())


def test_following_waits_for_a_whole_line_and_notices_a_shortened_file(pipe):
    path = pipe.write("t.jsonl", "one\ntw")
    contents = iter([b"one\ntwo\n", b""])
    lines = read_lines(str(path), lambda: path.write_bytes(next(contents)))
    assert [next(lines), next(lines)] == [b"one\n", b"two\n"]
    with pytest.raises(Exception, match="replaced or shortened"):
        next(lines)


def test_hostile_text_stays_text_on_the_terminal(audit, hostile):
    path = hostile("\x1b]0;title\x07\x9b2J\r\n\x7f\u202e\ud800evil")
    for words in ([path], [path, "--json"], ["list", path], ["list", path, "--json"]):
        outcome = audit(*words)
        assert "evil" in outcome.stdout and outcome.stdout.replace("\n", "").isprintable()


def test_colour_is_for_terminals_alone(pipe, trail):
    ours, theirs = pty.openpty()
    with pipe.start("audit", trail, "--denied", stdout=theirs) as process:
        os.close(theirs)
        assert process.wait() == 0 and b"\x1b[" in os.read(ours, 4096)
    os.close(ours)


@pytest.mark.parametrize("odd", [None, "x", -1, 10**400, [[]], [{"id": 1, "keys": 1}], {"a": 1}])
def test_fields_of_the_wrong_type_do_no_harm(audit, forge, odd):
    names = ("script", "started", "rule", "cure", "cost", "input_tokens", "profiles", "chain")
    stated = {"id": 1, "name": odd, "keys": {"budget": odd, "max_tool_calls": odd}}
    entry = dict.fromkeys((*names, "spent", "calls"), odd) | {"event": "ai_call"}
    path = forge([entry, entry | {"decision": "deny"}, {"profiles": [stated]}, {"seq": odd}])
    for words in ([path], [path, "--json"], [path, "--html", "o.html"], ["list", path]):
        assert audit(*words).status == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing", "open missing: no such file"),
        (".", "is a directory"),
        ("notes.txt --json", "no audit trail"),
        ("deep.jsonl", "no audit trail"),
        ("/dev/zero", "no audit trail"),
        ("t.jsonl --run 2", "no run 2"),
        ("t.jsonl --since soon", "--since: needs a time"),
        ("t.jsonl --html o.html --follow", "cannot be used with"),
        ("t.jsonl --html t.jsonl", "is an audit trail"),
        ("t.jsonl --html no/o.html", "write no/o.html: no such file"),
        ("missing --html notes.txt", "open missing"),
        ("verify t.jsonl --head abc", "64 hex digits"),
        ("verify notes.txt", "line 1"),
        ("--wat", "--wat"),
    ],
)
def test_bad_input_gets_a_clear_error_and_loses_nothing(audit, trail, pipe, words, message):
    pipe.write("notes.txt", "mine\n")
    pipe.write("deep.jsonl", '{"v":' + "[" * 2000 + "\n")
    before = {path: path.read_bytes() for path in pipe.folder.glob("*.*")}
    outcome = audit(*words.split())
    assert (outcome.status, outcome.stdout) == (1, "") and message in outcome.stderr
    assert {path: path.read_bytes() for path in pipe.folder.glob("*.*")} == before


def test_a_file_named_audit_runs_only_by_its_path(pipe):
    pipe.write("audit", 'print "mine"')
    assert "there is no trail" in pipe.run("audit").stderr
    assert pipe.run("./audit").lines == ["mine"]


def test_memory_does_not_grow_with_the_trail(forge, monkeypatch):
    monkeypatch.setattr(summary, "MAX_GROUPS", 10)

    def peak(count, render):
        stated = ({"id": n, "name": f"p{n}"} for n in range(count))
        path = forge({"decision": "deny", "rule": p["name"], "profiles": [p]} for p in stated)
        tracemalloc.start()
        try:
            deque(render(Report("t", read_lines(str(path)), None, Filter())), maxlen=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for render in (lambda r: Table(r, colour=False).rows(), lambda r: as_page(r, most=50)):
        assert peak(2000, render) < peak(100, render) + 200_000
