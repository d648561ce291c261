"""The quick test of arguments passes nothing that the full validator would refuse."""

import jsonschema
from hypothesis import given, settings
from hypothesis import strategies as st

from pipe_lang.tools.plain_schemas import quick_test

NAMES = st.sampled_from("ab")
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "null", "array", "object"])
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1.0, 1.5, "", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner),
    max_leaves=3,
)


def schemas_over(inner):
    keywords = {
        "properties": st.dictionaries(NAMES, inner),
        "required": st.lists(NAMES, unique=True),
        "additionalProperties": inner,
        "items": inner,
    }
    return st.fixed_dictionaries({"type": TYPES}, optional=keywords)


LEAVES = st.booleans() | st.fixed_dictionaries({"type": TYPES}, optional={"minimum": st.just(1)})


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(schemas_over(LEAVES | schemas_over(LEAVES)), st.lists(VALUES, min_size=8, max_size=8))
def test_a_quick_yes_is_the_validators_yes(schema, values):
    passed = filter(quick_test(schema), values)
    assert all(map(jsonschema.Draft202012Validator(schema).is_valid, passed))


def test_usual_arguments_get_a_quick_yes_and_unknown_keywords_do_not():
    paths = {"type": "array", "items": {"type": "string"}, "description": "Files"}
    schema = {"type": "object", "properties": {"paths": paths}, "required": ["paths"]}
    assert quick_test(schema)({"paths": ["a"]})
    assert not quick_test(schema | {"maxProperties": 5})({"paths": ["a"]})
