"""Awkward material for a run, and a scripted model that uses it: settings, tools, output types and prompts."""

import dataclasses
import json
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, Field

from agentrt import PDF, Agent, ConfigError, Effort, Image, Tool
from tests.support.dialects import PDF_BYTES, PNG
from tests.support.server import error
from tests.support.strict import schemas

REASONING = [{"thinking": thinking, "effort": effort} for thinking in (None, True, False) for effort in (None, *Effort)]
CAPS = [None, 10, 1024, 1500, 50_000, 500_000]


def random_settings(rng):
    return {**rng.choice(REASONING), "max_tokens": rng.choice([None, *CAPS])}


def random_config(rng):
    """Settings under which a short run often meets a wrap-up, a plain stop or a compaction."""
    return {
        **random_settings(rng),
        "system_prompt": rng.choice([None, "Be brief."]),
        "max_turns": rng.choice([1, 2, 40, 40]),
        "force_final_answer": rng.random() < 0.8,
        "compact_at_tokens": rng.choice([None, 1000]),
        "compact_keep_recent": rng.choice([0, 1, 2]),
    }


def agent_with(draw_config, model, **options):
    """An agent with the first settings drawn that its models take. The others are a `ConfigError`, as they may be."""
    for _ in range(50):
        with suppress(ConfigError):
            return Agent(model, config=draw_config(), **options)
    return Agent(model, **options)


# Tools


async def look(query: str, limit: int = 3) -> str:
    """Look something up."""
    return "A long result. " * 200


async def screenshot() -> Image:
    return Image(PNG)


async def broken() -> str:
    raise RuntimeError("It broke.")


async def silent() -> str:
    return ""


async def _run_anything(**arguments):
    return "Done."


_TEXT = {"type": "string"}
_NODE = {"$ref": "#/$defs/Node"}
_ODD_SCHEMAS = {
    "share": {"properties": {"text": _TEXT, "link": _TEXT}, "anyOf": [{"required": ["text"]}, {"required": ["link"]}]},
    "pay": {"oneOf": [{"properties": {"card": _TEXT}, "required": ["card"]}, {"properties": {"iban": _TEXT}}]},
    "merge": {"allOf": [{"properties": {"left": _TEXT}}, {"properties": {"right": _TEXT}}]},
    "rows": {"properties": {"$top": {"type": "integer"}, "filter[id]": _TEXT, "x" * 70: _TEXT}},
    "read_many": {"properties": {"paths": {"type": "array"}, "more": {"type": ["array", "null"]}}},
    "move": {"properties": {"from": {"type": "string", "format": "uri"}, "to": {"$ref": "#/properties/from"}}},
    "tree": {
        "properties": {"root": _NODE},
        "$defs": {"Node": {"type": "object", "properties": {"children": {"type": "array", "items": _NODE}}}},
    },
    "tag": {
        "properties": {
            "name": {"type": "string", "pattern": "^(?!-)"},
            "ids": {"type": "array", "items": {"type": "integer", "minimum": 1}, "uniqueItems": True, "maxItems": 9},
        },
        "required": ["name", "ids"],
        "additionalProperties": False,
    },
    "no_arguments": {},
}
ODD_TOOLS = [Tool(name, "Odd.", {"type": "object", **schema}, _run_anything) for name, schema in _ODD_SCHEMAS.items()]

_CLOSED = {
    "type": "object",
    "properties": {"key": _TEXT, "hint": {"anyOf": [_TEXT, {"type": "null"}]}, "note": _TEXT},
    "required": ["key", "hint"],
    "additionalProperties": False,
}
MANY_TOOLS = [Tool(f"get_{number}", "Plain.", _CLOSED, _run_anything) for number in range(26)]
"""Each could be strict, but together they pass Anthropic's limits on tools, unions and optional parameters."""

TOOLS = [look, screenshot, broken, silent]


def random_tools(rng):
    return rng.choice([[], TOOLS, TOOLS, [*TOOLS, *ODD_TOOLS], [*TOOLS, *MANY_TOOLS]])


# Output types


class City(BaseModel):
    name: str
    kind: Literal["city"]


class Review(BaseModel):
    stars: int = Field(ge=1, le=5)
    title: str = Field(min_length=1, max_length=80)
    about: City = Field(description="What was reviewed.")
    tags: set[str] = set()


class Section(BaseModel):
    title: str
    children: list["Section"]


Invoice = dataclasses.make_dataclass(
    "Invoice", [(f"line_{number}", str | None, dataclasses.field(default=None)) for number in range(26)]
)

OUTPUTS = {
    City: {"name": "Oslo", "kind": "city"},
    Review: {"stars": 5, "title": "Fine", "about": {"name": "Oslo", "kind": "city"}, "tags": []},
    Section: {"title": "Top", "children": [{"title": "Inner", "children": []}]},
    Invoice: {"line_0": "tea"},
    dict[str, int]: {"tea": 2},
    list[City]: [{"name": "Oslo", "kind": "city"}],
    tuple[int, str]: [1, "one"],
}
"""Each type, with a value of it as JSON."""

PROMPTS = [
    "Go on.",
    "Go on.",
    ["What is this?", Image(PNG)],
    [Image(PNG)],
    ["Read this.", PDF(PDF_BYTES)],
    ["And this?", Image.from_url("https://example.com/photo.png")],
]


def example(node, root):
    """A small value for a schema, as the model sees that schema on the wire."""
    if "$ref" in node:
        return example(schemas.resolve(root, node["$ref"]), root)
    if "const" in node:
        return node["const"]
    if "enum" in node:
        return node["enum"][0]
    if schemas.has_type(node, "object"):
        return {name: example(member, root) for name, member in node.get("properties", {}).items()}
    if "anyOf" in node:
        return example(node["anyOf"][0], root)
    if schemas.has_type(node, "array"):
        return []
    return 1 if schemas.has_type(node, "integer") else "x"


def reply_to_compaction(asked):
    """`None` for a request that is not one of a compaction's own."""
    if b"You summarise an agent's conversation" in asked.seen.body:
        return asked.reply("The user asked, and tools were called.")
    if b"You check a summary" in asked.seen.body:
        return asked.reply("NONE")
    return None


class Actor:
    """Plays the model on any host: it calls tools for some turns, and then answers."""

    def __init__(self, rng):
        self.rng = rng
        self.calls_made = 0
        self.turns_left = 0
        self.output_type = None
        self.favourite = 0

    def begin_run(self, output_type):
        self.turns_left = self.rng.randrange(6)
        self.output_type = output_type
        self.favourite = self.rng.random()  # Coming back to one call earns a note about repeating it.

    def __call__(self, asked):
        if summary := reply_to_compaction(asked):
            return summary
        names = [name for name in asked.tools if name != "final_answer"]
        if names and self.turns_left:
            self.turns_left -= 1
            return self._call_tools(asked, names)
        return self._answer(asked)

    def _call_tools(self, asked, names):
        chosen = [names[int(self.favourite * min(len(names), len(TOOLS)))]]
        chosen += self.rng.choices([*names[:12], "not.offered"], k=self.rng.choice([0, 0, 1, 2]))
        calls = [self._call(asked, name) for name in chosen]
        return asked.reply(self.rng.choice(["", "Let me see."]), calls)

    def _call(self, asked, name):
        self.calls_made += 1
        schema = asked.tools.get(name, {"type": "object"})
        return asked.call_id(name, self.calls_made), name, example(schema, schema)

    def _answer(self, asked):
        if self.output_type is None:
            return asked.reply("The answer.")
        if "final_answer" in asked.tools:
            self.calls_made += 1
            call_id = asked.call_id("final_answer", self.calls_made)
            return asked.reply(calls=[(call_id, "final_answer", self._value(asked.tools["final_answer"]))])
        return asked.reply(json.dumps(self._value(asked.output_schema or {})))

    def _value(self, schema):
        value = OUTPUTS[self.output_type]
        is_wrapped = list(schema.get("properties", ())) == ["value"]
        return {"value": value} if is_wrapped else value


def sometimes_down(answer, rng, chance):
    """A host that has outages, so that a conversation moves to its fallback and back."""

    def answer_or_fail(asked):
        return error(503) if rng.random() < chance else answer(asked)

    return answer_or_fail
