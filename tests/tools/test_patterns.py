"""No pattern in a tool's schema can hang a run."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pipe_lang.tools.backtracking import Backtracker
from pipe_lang.tools.validation import Validator

ATOMS = st.sampled_from(["a", "b", "A", ".", "[ab]", "[^a]", r"\w", "^", "$", r"\b", "", "(?<!a)"])
WRAPPERS = ["(?:%s)*", "(?:%s)+?", "(?:%s){2,3}", "(?:%s)??", "(?:%s){1,2}?", "(?:%s){0}"]
WRAPPERS += ["(?=%s)", "(?!%s)", "(?<=%s)", "(?>%s)", "(?i:%s)", "(?s:%s)", "(?:%s)?+"]
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds(str.__mod__, st.sampled_from(WRAPPERS), inner)
        | st.builds(str.__mod__, st.sampled_from(["%s%s", "(?:%s|%s)"]), st.tuples(inner, inner))
    ),
    max_leaves=8,
)
FRAMES = ["%s%s", "^%s%s$", r"(%s)%s\1$", r"(?i)^(%s)%s\1", "^(%s)?(?(1)%s|b)$", "(?m)%s$%s"]
# Exponential, and one that RE2 can run.
BACKTRACKING, PLAIN = "^(?=a)(a+)+$", "^(a+)+$"
NEAR_MISS = "a" * 60 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("pipe_lang.tools.patterns.MAX_STEPS", 20_000)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from(FRAMES), PATTERNS, PATTERNS)
def test_it_finds_what_pythons_matcher_finds(frame, first, second):
    try:
        pattern = re.compile(frame % (first, second))
    except re.error:
        assume(False)
    backtracker = Backtracker(10**7)
    for text in ("", "a", "b", "aa", "ab", "aA", "bab", "abab", "aab", "a\nb", "a b\n"):
        assert backtracker.search(pattern.pattern, text) == bool(pattern.search(text)), text


def places(pattern):
    """Schemas that hold the pattern, and how to make their arguments of a text."""
    field, names = {"pattern": pattern}, {"patternProperties": {pattern: {}}}
    for schema in (
        {"properties": {"v": field}},
        {"properties": {"v": field | {"$schema": DRAFT_7}}},
        {"$schema": DRAFT_7, "properties": {"v": {"$ref": "#"}}, **field},
    ):
        yield schema, lambda text: {"v": text}
    for schema in (
        {"propertyNames": field},
        {"additionalProperties": False, **names},
        {"unevaluatedProperties": False, "allOf": [names]},
        {"$schema": DRAFT_2019, "unevaluatedProperties": False, **names},
    ):
        yield schema, lambda text: {text: 1}


@pytest.mark.parametrize("pattern", [BACKTRACKING, PLAIN])
def test_a_pattern_is_enforced_and_bounded_wherever_it_stands(pattern):
    for schema, arguments_of in places(pattern):
        validator = Validator(schema, is_own=True)
        slow = validator.problem(arguments_of(NEAR_MISS))
        assert slow and ("takes too long" in slow) == (pattern == BACKTRACKING)
        assert validator.problem(arguments_of("aaa")) is None
        assert "takes too long" not in validator.problem(arguments_of("aa!"))


def test_a_servers_pattern_is_left_to_it_under_any_dialect():
    for schema, arguments_of in list(places(BACKTRACKING))[:4]:
        assert Validator(schema, is_own=False).problem(arguments_of(NEAR_MISS)) is None


def test_the_steps_are_for_a_whole_call_and_a_long_text_needs_few():
    validator = Validator({"additionalProperties": {"pattern": r"^(?!\.)[a.]*$"}}, is_own=True)
    assert validator.problem({"v": "a" * 500_000}) is None
    assert "takes too long" in validator.problem(dict.fromkeys("uvw", "a" * 500000))


def test_the_command_refuses_the_call_and_goes_on(pipe):
    assert pipe.ok(f"""
ai_tool "t" "" {{v: {{pattern: "{BACKTRACKING}"}}}} (fn v: v)
try
    tool_call "t" {{v: "{NEAR_MISS}"}}
catch error
    print (contains error "takes too long")
print (tool_call "t" {{v: "aaa"}})
""") == ["true", "aaa"]
