"""`pipe audit verify` names the first line that is not as it was written."""

import json
import re
import signal

import pytest
from support.command import ROOT

from pipe_lang.audit.verifying import verify
from pipe_lang.core import trail_format
from pipe_lang.errors import Fault


def lines_of(trail):
    return trail.read_bytes().splitlines(keepends=True)


def bad_line(lines, head=None):
    flaw = verify(lines, head, None).flaw
    return flaw and flaw.line


def test_the_printed_hash_checks_the_trail(pipe):
    ran = pipe('file_exists "a"\nfile_exists "b"\nraise "no"', flags=["--audit-file", "t.jsonl"])
    said = re.fullmatch(r"audit trail: (.+), last hash (\w{64})", ran.stderr.splitlines()[-1])
    assert pipe.run("audit", "verify", said[1], "--head", said[2]).status == 0
    pipe.write("t.jsonl", lines_of(pipe.folder / "t.jsonl")[0])
    shortened = pipe.run("audit", "verify", "t.jsonl", "--head", said[2])
    assert shortened.status == 1 and "line 2: the trail ends" in shortened.stderr


def test_the_hash_is_printed_on_a_signal_and_only_with_a_trail(pipe):
    source = 'file_exists "a"\nprint "up"\nread_stdin'
    with pipe.start("--audit-file", "t.jsonl", "-c", source) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        stderr = process.stderr.read().decode()
    assert trail_format.digest((pipe.folder / "t.jsonl").read_bytes().rstrip()) in stderr
    assert pipe('file_exists "a"').stderr == ""


def test_any_changed_byte_names_its_line_even_the_last(trail):
    lines = lines_of(trail)
    assert bad_line(lines) is None
    for index, line in enumerate(lines):
        for at in range(0, len(line) - 1, 3):
            changed = line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :]
            assert bad_line([*lines[:index], changed, *lines[index + 1 :]]) == index + 1


def test_removed_reordered_and_repeated_entries_are_named(trail):
    lines = lines_of(trail)
    for at in range(len(lines) - 1):
        before, (one, other), after = lines[:at], lines[at : at + 2], lines[at + 2 :]
        assert bad_line([*before, other, *after]) == at + 1
        assert bad_line([*before, other, one, *after]) == at + 1
        assert bad_line([*before, one, one, other, *after]) == at + 2
        assert bad_line([*before, one[:40] + b"\n", other, *after]) == at + 1


def test_a_change_with_a_mended_checksum_breaks_the_chain_or_the_head(add_run, pipe):
    head = add_run()
    lines = lines_of(pipe.folder / "t.jsonl")

    def rewritten(line):
        entry = json.loads(line) | {"detail": "innocent"}
        del entry["check"]
        return trail_format.line_of(entry) + b"\n"

    assert bad_line([*lines[:4], rewritten(lines[4]), *lines[5:]]) == 6
    lines[-1] = rewritten(lines[-1])
    assert bad_line(lines) is None and bad_line(lines, head)


def test_only_the_head_shows_a_removed_tail(audit, add_run, pipe):
    head = add_run()
    assert audit("verify", "t.jsonl", "--head", head.upper()).status == 0
    for kept in (3, 0):
        pipe.write("t.jsonl", b"".join(lines_of(pipe.folder / "t.jsonl")[:kept]))
        assert "a removed tail" in audit("verify", "t.jsonl").stdout
        outcome = audit("verify", "t.jsonl", "--head", head, "--json")
        assert outcome.status == 1 and json.loads(outcome.stdout)["flaw"]["line"] == kept + 1


def test_an_earlier_runs_hash_does_not_vouch_for_later_runs(audit, add_run):
    first, second = add_run(), add_run()
    assert "14 entries in 2 runs" in audit("verify", "t.jsonl", "--head", second).stdout
    outcome = audit("verify", "t.jsonl", "--head", first)
    assert outcome.status == 1 and "line 8" in outcome.stderr and "--run 1" in outcome.stderr
    assert audit("verify", "t.jsonl", "--head", first, "--run", 1).status == 0
    assert "no run 3" in audit("verify", "t.jsonl", "--run", 3).stderr


def test_a_trail_cut_anywhere_reads_to_its_last_whole_entry(trail):
    data = trail.read_bytes()
    for size in [*range(12), *range(len(data) - 300, len(data))]:
        verdict = verify(data[:size].splitlines(keepends=True), None, None)
        assert verdict.flaw is None and verdict.entries == data[: size + 1].count(b"\n")
    assert verify([*lines_of(trail), b"\0" * 99], None, None).cut_lines == [8]


@pytest.mark.parametrize("cut", [1, 30])
def test_runs_go_on_after_a_cut_and_still_cover_what_is_before_it(audit, trail, add_run, run, cut):
    trail.write_bytes(trail.read_bytes()[:-cut])
    run("1", audit_file="t.jsonl")
    assert audit("verify", "t.jsonl").status == 0
    assert run('file_exists "a"\nprint (len audit_log)', audit_file="t.jsonl") == ["1"]
    head = add_run()
    outcome = audit("verify", "t.jsonl", "--head", head)
    assert outcome.status == 0 and ("line 7 was cut short" in outcome.stderr) == (cut > 1)
    lines = lines_of(trail)
    assert bad_line([*lines[:5], *lines[6:]], head) and bad_line([*lines[:6], *lines[7:]], head)


def test_two_cuts_in_a_row(trail, add_run):
    trail.write_bytes(trail.read_bytes()[:-30] + b'\n{"v')
    head = add_run()
    assert bad_line(lines_of(trail), head) is None


def test_a_later_run_does_not_pass_damage_off_as_a_cut(trail, add_run):
    trail.write_bytes(trail.read_bytes()[:-30] + b"\n")
    add_run()
    assert bad_line(lines_of(trail)) == 7


def test_a_long_last_line_is_chained_to(run, pipe, add_run):
    paths = [f"{'x' * 200}/{'y' * 200}/{n}" for n in range(300)]
    run("1", profile={"read": paths}, audit_file="t.jsonl")
    trail = pipe.folder / "t.jsonl"
    assert trail.stat().st_size > 70_000
    head = add_run()
    assert bad_line(lines_of(trail), head) is None


def test_a_trail_as_windows_saves_it_is_the_same_trail(add_run, pipe):
    head = add_run()
    saved = b"\xef\xbb\xbf" + (pipe.folder / "t.jsonl").read_bytes().replace(b"\n", b"\r\n")
    assert bad_line([*saved.splitlines(keepends=True), b"\r\n"], head) is None


def test_the_version_1_sample_verifies_and_a_later_version_is_refused(audit, forge):
    assert audit("verify", ROOT / "tests/samples/trail-v1.jsonl").status == 0
    with pytest.raises(Fault, match=r"line 2 .* upgrade Pipe"):
        bad_line(lines_of(forge([{}, {"v": 2}])))
