"""The globs of `deny`, beside a slow and plain reading of them."""

import random
from fnmatch import fnmatchcase

import pytest

from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.errors import Refusal


def denies(glob, path):
    return parse_globs(glob, "/w", str)[0].matches(path)


def plainly_denies(parts, names):
    if not parts:
        return True
    if parts[0] == "**":
        return any(plainly_denies(parts[1:], names[skipped:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], parts[0]) and plainly_denies(parts[1:], names[1:])


def test_globs_agree_with_a_plain_reading():
    chance, outcomes = random.Random(1), set()
    for _ in range(500):
        choices = ["**", "**", "**", "a", "ab", "*", "?", "*a*b", "*a*a*", "a*[!a]*b", "[+-a]*"]
        parts = chance.choices(choices, k=chance.randint(1, 6))
        for _ in range(10):
            names = chance.choices(["a", "b", "ab", "aab", "abab", "ba"], k=chance.randint(1, 6))
            outcomes.add(expected := plainly_denies(parts, names))
            assert denies("/".join(parts), "/".join(["/w", *names])) == expected, (parts, names)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("glob", "path", "ending"),
    [("**/a/**/b/**/a/**/c", "/w" + "/a/b" * 1000, "/c"), ("*a*b*a*c", "/w/" + "ab" * 2000, "c")],
    ids=["folders", "one name"],
)
def test_a_long_path_that_nearly_matches_gets_an_answer(glob, path, ending):
    assert not denies(glob, path) and denies(glob, path + ending)


def test_two_stars_within_a_name_cross_folders():
    assert denies("**/a**b*c/**/d", "/w/a/b/bc/d") and not denies("**/a**b*c/**/d", "/w/a/b/c/d")


@pytest.mark.filterwarnings("error")
def test_two_dashes_in_a_class_are_a_range_and_no_warning():
    assert denies("[+--]", "/w/,") and not denies("[+--]", "/w/a")


def test_a_match_that_runs_out_of_time_is_a_refusal(monkeypatch):
    glob = "**a**a**a?b"
    assert denies(glob, "/w/aaacb") and not denies(glob, "/w/aab/c")
    monkeypatch.setattr("pipe_lang.core.policy.paths._MAX_MATCH_SECONDS", 0)
    with pytest.raises(Refusal, match="takes too long"):
        denies(glob, "/w/" + "ac" * 2000 + "ab")
