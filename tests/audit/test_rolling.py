"""A folder of trails, trails that roll over, and pruning."""

import json
import os
import shutil
import time

import pytest
from support.command import ROOT

from pipe_lang.api import Runtime
from pipe_lang.audit.trail_files import read_lines
from pipe_lang.errors import PipeError, Refusal

LONG = "each (range 40) (fn i: file_exists (to_str i))\n"


@pytest.fixture
def parts(run, pipe):
    """The closed parts of t.jsonl, which two runs have written."""
    pipe.env["PIPE_AUDIT_PART_SIZE"] = "2K"
    for _ in range(2):
        assert run(LONG + "print (len audit_log)", audit_file="t.jsonl") == ["40"]
    return sorted((pipe.folder / "t.jsonl.d").iterdir())


def age(*paths):
    for path in paths:
        os.utime(path, (then := time.time() - 91 * 86400, then), follow_symlinks=False)


def test_a_folder_gets_one_file_a_run(run, audit, pipe):
    run('file_exists "first"', audit_file="trails/")
    with pytest.raises(Refusal, match="never writable"):
        run('write_file "trails/planted.jsonl" ""', audit_file="trails")
    assert len(list((pipe.folder / "trails").iterdir())) == 2
    latest, _ = json.loads(audit("list", "trails", "--json").stdout)
    assert "planted" in audit(latest["file"]).stdout


def test_a_rolled_trail_is_read_and_verified_whole(audit, parts):
    assert len(parts) > 4
    assert all(part.stat().st_size < 3000 for part in parts)
    shown = json.loads(audit("t.jsonl", "--json", "--event", "file_exists").stdout)
    assert [entry["detail"] for entry in shown["entries"]] == [*map(str, range(40))] * 2
    assert (shown["runs"], shown["flaw"]) == (2, None)
    verified = audit("verify", "t.jsonl", "--head", shown["last_hash"])
    assert (verified.status, "pruned" in verified.stdout) == (0, False)


@pytest.mark.parametrize("change", ["gap", "last gap", "swap", "first swap", "put back", "cut"])
def test_a_missing_or_swapped_part_is_found(audit, pipe, parts, change):
    newest = pipe.folder / "t.jsonl"
    pairs = {"swap": parts[1:3], "first swap": parts[:2], "put back": [parts[0], newest]}
    if change in pairs:
        one, other = pairs[change]
        first, second = one.read_bytes(), other.read_bytes()
        one.write_bytes(second)
        other.write_bytes(first)
    elif change == "cut":
        parts[1].write_bytes(b"".join(parts[1].read_bytes().splitlines(keepends=True)[:-1]))
    else:
        parts[1 if change == "gap" else -1].unlink()
    verified = audit("verify", "t.jsonl")
    assert verified.status == 1
    reason = "removed or reordered" if change == "first swap" else "missing or out of its place"
    assert ("removed" if change == "cut" else reason) in verified.stderr


def test_pruning_leaves_no_gap_and_is_not_taken_for_tampering(audit, parts):
    age(*parts[:2], parts[3])
    assert "Removed 2 files" in audit("prune", "t.jsonl", "--older-than", "90d").stdout
    verified = audit("verify", "t.jsonl")
    assert verified.status == 0
    assert "begins at its part 3; what came before was pruned" in verified.stdout
    assert "pruned" in audit("t.jsonl").stderr


def test_a_new_trail_by_the_same_name_is_apart_from_the_old_parts(run, audit, pipe, parts):
    (pipe.folder / "t.jsonl").unlink()
    run(LONG, audit_file="t.jsonl")
    verified = json.loads(audit("verify", "t.jsonl", "--json").stdout)
    assert (verified["flaw"], verified["runs"]) == (None, 1)


def test_following_goes_on_through_the_parts(pipe):
    pipe.env["PIPE_AUDIT_PART_SIZE"] = "2K"
    with Runtime(cwd=pipe.folder, environ=pipe.env, audit_file="t.jsonl") as runtime:
        steps = iter([LONG, LONG, 'file_exists "end"'])
        numbers = []
        for line in read_lines(str(pipe.folder / "t.jsonl"), lambda: runtime.run(next(steps))):
            numbers.append(json.loads(line)["seq"])
            if b'"end"' in line:
                break
    assert len(numbers) > 81
    assert numbers == list(range(1, len(numbers) + 1))


def test_confined_code_can_write_no_part(run, audit, pipe, parts):
    part = parts[0].relative_to(pipe.folder)
    options = {"audit_file": "t.jsonl", "profile": {"write": [".", str(part)]}}
    with pytest.raises(Refusal, match="never writable"):
        run(f'write_file "{part}" ""', **options)
    tries = f"for f in t.jsonl t.jsonl.d/*; do echo >$f; rm $f; done; ln {part} l && echo x >l"
    run(f'{LONG}exec "{tries}; mv t.jsonl.d away; echo >control"', **options)
    assert (pipe.folder / "control").exists()
    verified = audit("verify", "t.jsonl")
    assert (verified.status, "pruned" in verified.stdout) == (0, False)


def test_a_trail_that_cannot_roll_over_grows(run, audit, pipe):
    pipe.env["PIPE_AUDIT_PART_SIZE"] = "2K"
    pipe.write("t.jsonl.d", "in the way")
    run(LONG, audit_file="t.jsonl")
    assert "ok, 40 entries" in audit("verify", "t.jsonl").stdout


def test_prune_takes_only_old_trails_that_nobody_writes(run, audit, pipe):
    pipe.env["PIPE_AUDIT_PART_SIZE"] = "2K"
    folder = pipe.folder / "trails"
    run(LONG, audit_file="trails/")
    run("1", audit_file="trails/")
    old = set(folder.rglob("*"))
    run('file_exists "a"', audit_file="elsewhere.jsonl")
    (folder / "link.jsonl").symlink_to("../elsewhere.jsonl")
    shutil.copy(ROOT / "tests/samples/journal-v1.jsonl", folder)
    shutil.copy(ROOT / "tests/samples/trail-v1.jsonl", folder / "evidence.txt")
    for name, text in (("data.jsonl", '{"v":1}\n'), ("empty.jsonl", ""), ("notes", "mine")):
        pipe.write(f"trails/{name}", text)
    with Runtime(cwd=pipe.folder, environ=pipe.env, audit_file="trails") as writing:
        writing.run('file_exists "a"')
        age(*folder.rglob("*"), pipe.folder / "elsewhere.jsonl")
        run('file_exists "recent"', audit_file="trails")
        before = set(folder.rglob("*"))
        assert "Would remove" in audit("prune", "trails", "--older-than=90d", "--dry-run").stdout
        assert set(folder.rglob("*")) == before
        assert "a run is writing it" in audit("prune", "trails", "--older-than", "90d").stderr
        writing.run('file_exists "b"')
    assert set(folder.rglob("*")) == before - old
    assert (pipe.folder / "elsewhere.jsonl").exists()
    assert "no audit trail" in audit("prune", "trails/notes", "--older-than", "1d").stderr


@pytest.mark.parametrize("words", [[], *(["--older-than", a] for a in ("90", "3M", "1.5d", ""))])
def test_a_bad_age_removes_nothing(audit, pipe, words):
    age(shutil.copy(ROOT / "tests/samples/trail-v1.jsonl", pipe.folder))
    refused = audit("prune", ".", *words)
    assert refused.status == 1
    assert ("such as 90d" if words else "--older-than") in refused.stderr
    assert (pipe.folder / "trail-v1.jsonl").exists()


def test_a_bad_part_size_stops_the_run(run, pipe):
    pipe.env["PIPE_AUDIT_PART_SIZE"] = "big"
    with pytest.raises(PipeError, match="PIPE_AUDIT_PART_SIZE must be a size"):
        run("1")


def test_the_sample_of_version_1_verifies(audit):
    verified = audit("verify", ROOT / "tests/samples/trail-rolled-v1/trail.jsonl", "--json")
    assert (verified.status, json.loads(verified.stdout)["entries"]) == (0, 14)
