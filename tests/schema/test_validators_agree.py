"""Plain schemas go to a compiled validator. Whatever they hold, it must judge as `jsonschema` does."""

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt.schema.validate import _NOTES, _PLAIN, Validator

NAMES = st.sampled_from(["a", "b", "c d"])
SIZES = st.integers(0, 2)
NUMBERS = st.sampled_from([-1, 0, 1, 1.0, 1.5])
TYPES = st.sampled_from(["object", "array", "string", "integer", "number", "boolean", "null"])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | NAMES | st.just(""),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=4,
)


def keywords(inner):
    return {
        "type": TYPES | st.lists(TYPES, min_size=1, max_size=2, unique=True),
        "enum": st.lists(NAMES, max_size=2, unique=True),
        "const": NAMES,
        "properties": st.dictionaries(NAMES, inner),
        "required": st.lists(NAMES, unique=True),
        "additionalProperties": inner,
        "items": inner,
        "anyOf": st.lists(inner, min_size=1, max_size=2),
        "$ref": st.just("#/$defs/shared"),
        **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), NUMBERS),
        **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), SIZES),
    }


def schemas(inner):
    pairs = st.one_of([st.tuples(st.just(keyword), values) for keyword, values in keywords(inner).items()])
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


def test_every_plain_keyword_is_tried():
    assert keywords(st.none()).keys() == _PLAIN - _NOTES


@settings(max_examples=300)
@given(schemas(st.recursive(st.booleans(), schemas, max_leaves=3)), st.lists(VALUES, min_size=5, max_size=5))
def test_the_compiled_validator_agrees(schema, values):
    schema = {**schema, "$defs": {"shared": {"type": "string"}}}
    ours, reference = Validator(schema), jsonschema.Draft202012Validator(schema)
    assert [ours.accepts(value) for value in values] == [reference.is_valid(value) for value in values]


@pytest.mark.parametrize("anything", [{}, {"description": "Any value."}])
def test_a_required_key_may_be_an_additional_property(anything):
    validator = Validator({"type": "object", "required": ["a"], "additionalProperties": anything})
    assert validator.accepts({"a": 1})
    assert not validator.accepts({"b": 1})
