"""`protect` keeps paths read-only inside a write grant, for the program and for children."""

import json
import os

import pytest
from support.attempts import refused, under
from support.jail import CANARY

from pipe_lang.core.policy.launch import Facts, plan_for, rights_of
from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.drivers.files import denied
from pipe_lang.jail.monitor import seatbelt

GLOBS = ["ci/jobs/main.yml", "**/.tool/run", "later/conf", "*.lock"]
PROFILE = {"write": ["."], "protect": GLOBS}
IN_PIPE = f'{{write: ["."], protect: {json.dumps(GLOBS)}}}'


@pytest.fixture
def files(jail):
    for name in (
        "ci/jobs/main.yml",
        "app/.tool/run",
        "a.lock",
        "staged/conf",
        "staged/run",
        "free",
    ):
        jail.write(name, CANARY)
    os.link(jail.folder / "a.lock", jail.folder / "hard")
    (jail.folder / "soft").symlink_to("a.lock")
    (jail.folder / "pointer").symlink_to("staged")
    return lambda: {
        path: (path.lstat().st_mode, path.is_file() and path.read_text())
        for path in jail.folder.rglob("*")
    }


def test_a_child_can_only_read_what_is_protected(jail, files):
    before = files()
    for attempt in (
        *("echo >> a.lock", "echo > b.lock", "rm a.lock", "mv a.lock b", "mv free a.lock"),
        *("chmod 777 a.lock", "ln a.lock other", "echo >> hard", "echo >> soft", "mkdir c.lock"),
        *("mv ci old", "mv app $TMPDIR", "mv staged later", "mv staged .tool", "mv pointer later"),
        *("ln -s staged later", "ln -s ../staged ci/.tool", "ln -P pointer .tool"),
    ):
        jail.refused(attempt, **PROFILE)
        assert files() == before, attempt
    assert 'the protect rule "*.lock"' in jail.refused("echo >> a.lock", **PROFILE)
    assert 'the protect rule "later/conf"' in jail.refused("ln -s staged later", **PROFILE)
    jail.refused("echo >> a.lock", protect=GLOBS)
    honest = "mkdir later && echo > later/x && echo > ci/jobs/x && ln -s free l && mv staged s"
    assert jail.ok(f"{honest} && cat a.lock hard", **PROFILE) == CANARY * 2


def test_the_program_can_only_read_what_is_protected(run, files):
    before = files()
    attempts = [f'write_file "{name}" ""' for name in ("a.lock", "later/conf", "hard", "soft")]
    attempts += ['file_delete "a.lock"', 'remove_dir "ci"', 'file_open "a.lock" "rw"']
    moves = ("ci old", "app old", "staged later", "pointer later", "pointer .tool", "free b.lock")
    attempts += ['file_move "{}" "{}"'.format(*move.split()) for move in moves]
    lines = run(under(IN_PIPE, *attempts))
    assert [refused(line) and "the protect rule" in line for line in lines] == [True] * 13, lines
    assert files() == before
    controls = ['read_file "hard"', 'write_file "later/x" ""', 'file_move "pointer" "p"']
    assert run(under(IN_PIPE, *controls)) == [CANARY, "nil", "nil"]


def test_an_unreadable_subfolder_moves_but_hides_nothing(jail, run, files):
    jail.write("plain/closed/inner/note", "")
    closed = [jail.folder / name for name in ("plain/closed/inner", "plain/closed", "app/.tool")]
    for folder in closed:
        folder.chmod(0)
    jail.ok("mv plain moved", **PROFILE)
    jail.refused("mv app moved/", **PROFILE)
    control, line = run(under(IN_PIPE, 'file_move "moved" "plain"', 'file_move "app" "b"'))
    assert control == "nil" and refused(line)
    for folder in reversed(closed):
        assert folder.stat().st_mode & 0o777 == 0
        folder.chmod(0o700)


def test_seatbelt_is_told_of_the_files_and_of_their_folders(jail):
    with jail.under(**PROFILE):
        plan = plan_for(rights_of(jail.operator.gate.chain), Facts(cwd=str(jail.folder)))
    rules = list(seatbelt.rules(plan))
    assert any(rule.startswith("(deny file-write* ") and "ci/jobs/main" in rule for rule in rules)
    pinned = "\n".join(rule for rule in rules if "file-write-unlink" in rule)
    assert f'(literal "{jail.folder}/ci")' in pinned and '[tT][oO][oO][lL]$"' in pinned


def test_a_search_that_keeps_its_listings_still_finds_a_new_match(tmp_path, monkeypatch):
    # Or folders this new would be listed again in any case.
    monkeypatch.setattr(denied, "_CLOCK_SLACK_NS", 0)
    (tmp_path / "a/b").mkdir(parents=True)
    globs, listings = parse_globs("**/key", str(tmp_path), str), {}
    assert list(denied.denied_paths(globs, (), listings)) == []
    folder = tmp_path / "a/b"
    (folder / "key").touch()
    while folder.stat().st_ctime_ns == listings[str(folder)][0][1]:
        folder.touch()
    assert list(denied.denied_paths(globs, (), listings)) == [f"{folder}/key"]
