"""Schemas in each host's form."""

import copy
import dataclasses
import json
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from agentrt import Agent, ResponseFormat, Tool, tool
from agentrt.providers.schemas import RULES, wire_schema
from tests.support.hosts import hosted, says, sent
from tests.support.runs import read
from tests.support.server import Server

GPT, CLAUDE, GEMINI = "openai:gpt-6.1-sol", "anthropic:claude-sonnet-5-5", "google:gemini-3.8-flash"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def of(**properties):
    return {"type": "object", "properties": properties}


def closed(**properties):
    return {**of(**properties), "required": list(properties), "additionalProperties": False}


ODD = [
    ({**of(a=TEXT, b=TEXT), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": "x"}, {"b": "x"}]),
    ({"oneOf": [closed(k={"const": 1}, a=TEXT), closed(k={"const": 2})]}, [{"k": 1, "a": "x"}, {"k": 2}]),
    ({"$ref": "#/$defs/A", "$defs": {"A": closed(a=TEXT)}}, [{"a": "x"}]),
    ({"allOf": [{**of(a=TEXT), "required": ["a"]}, of(b=NUMBER)]}, [{"a": "x", "b": 1}, {"a": "x"}]),
    (closed(a={"type": "array"}), [{"a": [1, "x", {}]}]),
    (closed(a={"type": "array", "items": [TEXT, NUMBER]}), [{"a": ["x", 1, None]}]),
    (closed(a={"type": "array", "prefixItems": [TEXT], "items": NUMBER}), [{"a": ["x", 1]}]),
    (closed(a={"type": "array", "prefixItems": [TEXT, NUMBER], "maxItems": 2}), [{"a": ["x", 1]}]),
    (closed(a={"type": "number", "minimum": 0, "exclusiveMinimum": True}), [{"a": 0.5}]),
    (closed(a={"type": "string", "pattern": r"^\p{L}+$"}), [{"a": "é"}]),
    (closed(a={**closed(), "patternProperties": {"^x": TEXT}}), [{"a": {"x1": "y"}}]),
    (closed(a={"type": "object"}, b=True), [{"a": {"any": 1}, "b": 2}]),
    (of(a=TEXT), [{"a": "x", "unlisted": 1}]),
    (closed(a={"oneOf": [TEXT, NUMBER]}, b={"$ref": "#/properties/a/oneOf/0"}), [{"a": 1, "b": "x"}]),
    (
        {**closed(a={"$ref": "#/components/X"}), "components": {"X": of(x={"$ref": "#/components/X"})}},
        [{"a": {"x": {}}}],
    ),
    (closed(a={"oneOf": [TEXT, {"type": "null"}], "default": None}), [{"a": None}]),
]


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(("schema", "values"), ODD)
def test_no_form_shuts_out_a_value_or_changes_the_original(rules, schema, values):
    before = copy.deepcopy(schema)
    wire = wire_schema(schema, RULES[rules], is_tool=True, from_types=False, strict=True)
    assert schema == before
    for form in filter(None, (wire.loose, wire.strict)):
        jsonschema.Draft202012Validator.check_schema(form)
        assert form["type"] == "object"
        assert not form.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
        for value in values:
            jsonschema.validate(value, form, jsonschema.Draft202012Validator)


class Street(BaseModel):
    name: str = Field(min_length=2)


class Address(BaseModel):
    kind: Literal["home"]
    street: Street = Field(description="Where.")
    floors: list[int]


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class Patch(BaseModel):
    name: str | None = None


class Node(BaseModel):
    children: list["Node"]


@pytest.mark.parametrize(
    ("kind", "answer", "on_openai", "on_anthropic"),
    [
        (Address, {"kind": "home", "street": {"name": "Elm"}, "floors": []}, True, True),
        (Patch, {}, False, True),
        (Node, {"children": []}, True, False),
        (Open, {"name": "x"}, False, False),
        (dict[str, Any], {}, False, False),
        (dict, {}, False, False),
    ],
)
async def test_output_is_strict_only_where_that_shuts_out_no_value(kind, answer, on_openai, on_anthropic):
    form = (await sent(GPT, output_type=kind, answer=json.dumps(answer)))["text"]["format"]
    assert form["strict"] is on_openai
    body = await sent(CLAUDE, output_type=kind, answer=json.dumps(answer))
    assert ("output_config" in body) is on_anthropic


async def test_a_constraint_that_strict_mode_lacks_is_told_and_still_enforced():
    async with Server(says('{"name": "x"}'), says('{"name": "Elm"}')) as server:
        result = await Agent(hosted(GPT, server), output_type=Street).run("go")
    assert server.bodies[0]["text"]["format"]["schema"]["properties"]["name"]["description"] == '{"minLength": 2}'
    assert result.output.name == "Elm"


async def test_anthropics_limits_hold_for_the_format_and_the_tools_together():
    def find(query: str | None) -> None: ...

    tools = [tool(find, name=f"find_{number}") for number in range(30)]
    assert [each.get("strict") for each in (await sent(CLAUDE, tools=tools))["tools"]] == [True] * 16 + [None] * 14
    wide = dataclasses.make_dataclass("Wide", [(f"f{n}", str | None, None) for n in range(10)])
    body = await sent(CLAUDE, tools=tools, output_type=wide, answer="{}")
    assert sum("strict" in each for each in body["tools"]) == 6


async def test_a_schema_too_deep_for_strict_mode_goes_loose():
    kind, answer = Street, {"name": "Elm"}
    for level in range(11):
        kind, answer = dataclasses.make_dataclass(f"Level{level}", [("inner", kind)]), {"inner": answer}
    assert (await sent(GPT, output_type=kind, answer=json.dumps(answer)))["text"]["format"]["strict"] is False
    kind, answer = Street, {"name": "Elm"}
    assert (await sent(GPT, output_type=create_model("Flat", inner=(kind, ...)), answer='{"inner": {"name": "El"}}'))[
        "text"
    ]["format"]["strict"]


@pytest.mark.parametrize("spec", [CLAUDE, GEMINI, "openrouter:anthropic/claude-sonnet-5.5"])
async def test_odd_property_names_have_stand_ins_on_the_wire_only(spec):
    got = []
    rows = Tool(
        "rows", "", closed(**{"$top": NUMBER, "where": closed(**{"größe[0]": TEXT})}), lambda **given: got.append(given)
    )
    [(top, _), (size, _)] = sorted(
        wire_schema(rows.schema, RULES["anthropic"], is_tool=True, from_types=False, strict=False).renamed.items()
    )
    async with Server(says("", [("a", "rows", {top: 3, "where": {size: "x"}})]), says()) as server:
        await Agent(hosted(spec, server), tools=[rows]).run("go")
    assert got == [{"$top": 3, "where": {"größe[0]": "x"}}]
    history = json.dumps(server.bodies[1].get("messages") or server.bodies[1]["contents"])
    assert top in history
    assert "$top" not in history
    assert top in server.requests[0].body.decode()


async def test_the_final_answer_tool_gives_the_real_names_to_the_caller_and_the_reader():
    form = ResponseFormat.json_schema(of(**{"$id": TEXT}))

    def host(request):
        [name] = request.json["tools"][0]["input_schema"]["properties"]
        return says("", [("a", "final_answer", {name: "x"})])(request)

    async with Server(host) as server:
        events, result = await read(
            Agent(hosted(CLAUDE, server), policy={"default_response_format": form}).stream("go")
        )
    assert result.output == json.loads(events.text) == {"$id": "x"}


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize(
    "wrap", [lambda inner: {"allOf": [inner]}, lambda inner: {"type": "array", "prefixItems": [inner], "maxItems": 1}]
)
def test_a_deeply_nested_schema_stays_small(rules, wrap):
    inner = {"type": "string", "minLength": 1}
    for _ in range(22):
        inner = wrap(inner)
    wire = wire_schema(closed(a=inner), RULES[rules], is_tool=True, from_types=False, strict=True)
    assert len(json.dumps(wire.loose)) < 5000
