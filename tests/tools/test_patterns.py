"""No pattern in a tool's schema can hang a run."""

import pytest

from pipe_lang.tools.validation import UnusableSchema, Validator

# Exponential, and one that RE2 can run.
BACKTRACKING, PLAIN = "^(?=a)(a|aa)+$", "^(a|aa)+$"
NEAR_MISS = "a" * 60 + "!"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


@pytest.fixture(autouse=True)
def little_time(monkeypatch):
    monkeypatch.setattr("pipe_lang.tools.patterns.MAX_SECONDS", 0.05)


def problem(pattern, *texts):
    validator = Validator({"additionalProperties": {"pattern": pattern}}, is_own=True)
    return validator.problem({str(at): text for at, text in enumerate(texts)})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(?=.*\d)(?=.*[a-z]).{8,}$", "letters4you", "lettersonly"),
        (r"""^(['"]).*\1$""", "'a'", "'a\""),
        (r"^(?!-)(?:[a-z]{1,63}\.)+\p{L}{2,}$", "site.test", "-site.test"),
        (r"(?x) ^(?!0) \d{4} $  # a year", "2026", "0026"),
    ],
)
def test_what_re2_cannot_run_is_still_matched(pattern, good, bad):
    assert problem(pattern, good) is None
    assert "must match the pattern" in problem(pattern, bad)


@pytest.mark.parametrize(
    "pattern",
    [
        "a{1000000}",
        "((a{100}){100}){100}",
        "(" * 20 + "ab" + ")+" * 20,
        "((a{100}[(]){100}[](]){100}",
        "((a{100}(?#(x)){100}(?#(x)){100}",
        "((a{100})(?i){100})(?i){100}",
        "(?x)a{1 000 #\n000}",
    ],
)
def test_a_pattern_that_would_fill_the_memory_is_not_compiled(pattern, monkeypatch):
    monkeypatch.delattr("regex.compile")
    assert "takes too long" in problem(f"{pattern}(?=a)", "a")


@pytest.mark.parametrize("pattern", ["(?=a", "(?=a)[", r"(?=a)\9", "(?au)(?=a)", "(?V0V1)a"])
def test_a_bad_pattern_is_the_schemas_fault(pattern):
    with pytest.raises(UnusableSchema, match="bad pattern"):
        problem(pattern, "a")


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


def test_the_time_is_for_a_whole_call_and_a_long_text_needs_little():
    assert problem(r"^(?!\.)[a.]*$", "a" * 100_000) is None
    slow_match = f"{BACKTRACKING}|!"
    assert problem(slow_match, "a" * 14 + "!") is None
    assert "takes too long" in problem(slow_match, *["a" * 14 + "!"] * 100_000)


def test_the_command_refuses_the_call_and_goes_on(pipe):
    assert pipe.ok(f"""
ai_tool "t" "" {{v: {{pattern: "{BACKTRACKING}"}}}} (fn v: v)
try
    tool_call "t" {{v: "{NEAR_MISS}"}}
catch error
    print (contains error "takes too long")
print (tool_call "t" {{v: "aaa"}})
""") == ["true", "aaa"]
