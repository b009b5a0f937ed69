"""A common schema is spared the metaschema's check, and no invalid one is."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from agentrt import Agent, Tool
from agentrt.schema import validate
from agentrt.schema.common import _RULES, is_common
from agentrt.schema.full import full_validator
from agentrt.testing import ScriptedModel, call

ODD = [None, True, 0, -1, 1.5, float("nan"), "", "string", "text", [], ["null"], ["null", "null"], [1], [[]], {}]
KEYWORDS = [*_RULES, "properties", "anyOf", "items", "additionalProperties", "pattern", "$ref", "$schema"]


def schemas(inner):
    values = inner | st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner)
    return st.dictionaries(st.sampled_from(KEYWORDS), values, max_size=2)


def test_each_keyword_with_each_odd_value():
    for keyword in KEYWORDS:
        for value in ODD:
            if is_common({keyword: value}):
                full_validator({keyword: value})


@settings(max_examples=300, deadline=None)
@given(st.recursive(st.sampled_from(ODD), schemas, max_leaves=4))
def test_a_common_schema_passes_the_full_check(schema):
    if is_common(schema):
        json.dumps(schema, allow_nan=False)
        full_validator(schema)


async def test_a_common_schema_is_checked_in_full_only_to_explain_a_fault(monkeypatch):
    checked = []
    monkeypatch.setattr(validate, "full_validator", lambda schema: checked.append(schema) or full_validator(schema))
    schema = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}
    model = ScriptedModel([call("take", count=1), "Done.", call("take", count=0), "Done."])
    agent = Agent(model, tools=[Tool("take", "Takes.", schema, lambda count: "ok")])
    await agent.run("go")
    assert not checked
    await agent.run("go")
    assert "less than the minimum of 1" in model.requests[-1].messages[-1].text
