"""Paths in a profile as people really write them: they match, or are an error that says why."""

import json

import pytest
from support.attempts import refused, under
from support.jail import CANARY

from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.errors import PipeError

ALIKE = [("B\xfcro", "Bu\u0308ro"), ("my keys", "my\xa0keys"), ("a\u200bb c", "ab\u202fc")]
ALIKE += [pair[::-1] for pair in ALIKE]


def profile(**keys):
    stated = (f"{key}: {json.dumps(paths, ensure_ascii=False)}" for key, paths in keys.items())
    return "{" + ", ".join(stated) + "}"


@pytest.mark.parametrize(("written", "on_disk"), ALIKE)
def test_a_name_that_looks_the_same_matches(run, pipe, written, on_disk):
    pipe.write(f"{on_disk}/key", CANARY)
    read, write = f'read_file "{on_disk}/key"', f'write_file "{on_disk}/key" ""'
    for glob in (written, f"**/{written}/k*"):
        assert refused(*run(under(profile(deny=[glob]), read)))
        assert refused(*run(under(profile(protect=[glob]), write)))
    found, other = run(under(profile(read=[written]), read, f'read_file "{written}/key"'))
    assert found == CANARY and "differs only in Unicode form" in other


def test_for_a_child_too(jail):
    written, on_disk = ALIKE[0]
    jail.write(f"{on_disk}/key", CANARY)
    assert "the deny rule" in jail.refused("cat B*/key", read=["."], deny=[written])
    assert jail.ok(f"cat {on_disk}/key", read=[written]) == CANARY


def test_a_wildcard_may_still_stand_for_an_accent():
    assert parse_globs("Bu*", "/w", str)[0].matches("/w/Bu\u0308ro")


@pytest.mark.parametrize(
    ("key", "text"), [("deny", "private\\keys"), ("protect", "**\\keys"), ("write", ".\\out")]
)
def test_a_backslash_is_an_error(run, key, text):
    with pytest.raises(PipeError, match=f"'{key}'.*a backslash neither separates"):
        run(under(profile(**{key: [text]})))


@pytest.mark.parametrize("glob", ["a\\b", "*[\\]b"])
def test_unless_a_name_really_has_one(run, pipe, glob):
    pipe.write("a\\b", CANARY)
    assert refused(*run(under(profile(deny=[glob]), 'read_file "a\\\\b"')))


def test_a_grant_on_a_standard_stream_that_is_a_pipe(pipe):
    actions = ['write_file "/dev/stderr" "own "', '(exec "echo child > /dev/stderr").output']
    pipe.write(
        "main.pipe", under('{write: ["/dev/stderr"]}', *actions, 'write_file "/dev/stdout" ""')
    )
    outcome = pipe.run("main.pipe")
    assert outcome.stderr == "own " and "child" in outcome.stdout.split()
    assert refused(outcome.stdout.splitlines()[-1])
