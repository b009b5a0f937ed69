from __future__ import annotations

import enum
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import attrs
import jsonschema
import pydantic
import pytest
from typing_extensions import TypeAliasType

from agentrt import Agent, ConfigError, Tool, ToolContext, tool
from agentrt.testing import ScriptedModel, call
from tests.support.runs import call_results
from tests.support.server import Server, as_json

T = TypeVar("T")
UserId = NewType("UserId", int)
Nested = TypeAliasType("Nested", "int | list[Nested]")


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tree:
    value: int
    children: list[Tree] = field(default_factory=list)

    def __post_init__(self):
        if self.value < 0:
            raise ValueError("no negatives")


@dataclass
class Box(Generic[T]):
    item: T


@attrs.frozen
class Point:
    x: float
    _label: str = "p"


class Options(TypedDict):
    when: date
    note: NotRequired[str]


class Pair(NamedTuple):
    left: int
    right: int = 0


class Person(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    born: date = pydantic.Field(alias="dob")
    friends: list[Person] = []


NO_REPAIRS = {"invalid_args": "return_error"}


def taking(hint, received):
    async def take(value):
        received.append(value)

    take.__annotations__ = {"value": hint}
    return tool(take)


@pytest.mark.parametrize(
    ("hint", "given", "expected", "wrong"),
    [
        (int, 3.0, 3, "3"),
        (int, 10**30, 10**30, True),
        (float, 3, 3.0, "x"),
        (bool, False, False, 0),
        (str | None, None, None, 1),
        (int | str, "3", "3", []),
        (float | int, 3, 3, "3"),
        (date | str, "soon", "soon", 1),
        (str | date, "2020-01-02", "2020-01-02", 1),
        (date | str, "2020-01-02", date(2020, 1, 2), 1),
        (Annotated[float, pydantic.Field(le=float("inf"))], 1, 1.0, "1"),
        (Literal["a", 1], 1, 1, True),
        (Literal[Colour.RED], "red", Colour.RED, "RED"),
        (Colour, "red", Colour.RED, "blue"),
        (UserId, 3, 3, "3"),
        (list[Colour], ["red"], [Colour.RED], ["x"]),
        (Sequence[int], [1], [1], {}),
        (set[int], [1, 1], {1}, [[]]),
        (tuple[int, ...], [1, 2], (1, 2), ["a"]),
        (tuple[int, str], [1, "a"], (1, "a"), ["a", 1]),
        (dict[int, date], {"1": "2020-01-02"}, {1: date(2020, 1, 2)}, {"x": "2020-01-02"}),
        (dict[str, Any], {"a": [1]}, {"a": [1]}, []),
        (datetime, "2020-01-02T03:04:05Z", datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC), "noon"),
        (timedelta, 90, timedelta(seconds=90), "90"),
        (Decimal, 0.1, Decimal("0.1"), "NaN"),
        (UUID, "0" * 32, UUID(int=0), "0"),
        (Path, "a/b", Path("a/b"), 1),
        (Tree, {"value": 1, "children": [{"value": 2}]}, Tree(1, [Tree(2)]), {"value": 1, "children": [{"value": -1}]}),
        (Box[date], {"item": "2020-01-02"}, Box(date(2020, 1, 2)), {"item": 1}),
        (Point, {"x": 1, "label": "q"}, Point(1.0, "q"), {"x": 1, "y": 2}),
        (Options, {"when": "2020-01-02"}, {"when": date(2020, 1, 2)}, {"note": "x"}),
        (Pair, {"left": 1}, Pair(1), [1, 2]),
        (Tree | Point | None, {"x": 1}, Point(1.0), {"z": 1}),
        (Person, {"dob": "2020-01-02"}, Person(dob=date(2020, 1, 2)), {"dob": "2020-01-02", "friends": [{}]}),
        (Nested, [1, [2]], [1, [2]], [1, ["2"]]),
        (Annotated[int, pydantic.Field(gt=0)], 1, 1, 0),
        (Annotated[str | None, pydantic.Field(max_length=2)], "ab", "ab", "abc"),
    ],
)
async def test_a_hint_gives_its_own_type_and_rejects_a_wrong_value(hint, given, expected, wrong):
    received = []
    take = taking(hint, received)
    jsonschema.Draft202012Validator.check_schema(take.schema)
    good, bad = await call_results([take], call("take", value=given), call("take", value=wrong), policy=NO_REPAIRS)
    assert (good.outcome, bad.outcome) == ("ok", "rejected") and "value" in bad.text
    assert received == [expected] and type(received[0]) is type(expected)


@pytest.mark.parametrize(
    "sections",
    [
        "Args:\n    city (str): Where,\n        exactly.\n\nReturns:\n    Text.",
        "Parameters\n----------\ncity : str\n    Where,\n    exactly.\n\nReturns\n-------\nstr\n    Text.",
        ":param city: Where,\n    exactly.\n:returns: Text.",
    ],
)
def test_descriptions_come_from_the_docstring(sections):
    def weather(ctx: ToolContext[int], city: str, days: Annotated[int, "How many."] = 1) -> str: ...

    weather.__doc__ = f"Get the weather.\n\nAny city.\n\n{sections}"
    spec = tool(weather)
    returns = sections[sections.lower().index("returns") :].replace("returns", ":returns")
    assert spec.description == f"Get the weather.\n\nAny city.\n\n{returns}"
    assert spec.schema == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where, exactly."},
            "days": {"type": "integer", "description": "How many.", "default": 1},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


async def test_every_kind_of_callable_registers():
    class Shop:
        def method(self, colour: Colour) -> str:
            return colour.value

        @tool(timeout_s=5)
        async def decorated(self, colour: Colour, /) -> str:
            return colour.value

        async def __call__(self, colour: Colour) -> str:
            return colour.value

    def keyed(prefix: str, colour: Colour, *, key: str) -> str:
        return prefix + colour.value

    async def inner(colour: Colour) -> Unresolvable:  # noqa: F821
        return colour.value

    wrapped = functools.wraps(inner)(lambda *args, **kwargs: inner(*args, **kwargs))
    tools = [Shop().method, Shop().decorated, Shop(), functools.partial(keyed, "", key="SECRET"), wrapped]
    names = ["method", "decorated", "Shop", "keyed", "inner"]
    results = await call_results(tools, *(call(name, colour="red") for name in names))
    assert [result.text for result in results] == ["red"] * 5
    assert "SECRET" not in repr(tool(tools[3]).schema)


def untyped(city): ...
def starred(*cities: str): ...
def unresolvable(city: Missing): ...  # noqa: F821
def unsupported(items: list[Exception]): ...
def two_aliases(n: int = pydantic.Field(validation_alias=pydantic.AliasChoices("a", "b"))): ...
def generator(city: str):
    yield city


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: untyped, "untyped: parameter city has no type hint"),
        (lambda: starred, "starred.*cities"),
        (lambda: unresolvable, "unresolvable: city.*Missing"),
        (lambda: unsupported, "unsupported: items: Exception"),
        (lambda: taking(Annotated[str, pydantic.Field(pattern="(")], []), "the schema is invalid"),
        (lambda: two_aliases, "an alias must be one name"),
        (lambda: tool(taking(int, []), idempotent="no"), "idempotent"),
        (lambda: Tool("t", "", {"properties": {}}, untyped), "needs 'city'"),
        (lambda: generator, "generator"),
        (lambda: lambda: 1, "needs a name"),
        (lambda: "search", "not str"),
        (lambda: tool(starred, timeout=1), "timeout_s"),
        (lambda: Tool("t", "", {}, starred, timeout_s=-1), "timeout_s"),
        (lambda: Tool("t", "", {"properties": {"town": {}}}, untyped), "no parameter 'town'"),
        (lambda: Tool("t", "", {"properties": {"city": {"type": "text"}}}, untyped), "tool t: the schema is invalid"),
        (lambda: Tool("t", "", {"properties": {"city": {"pattern": "("}}}, untyped), "the schema is invalid"),
        (lambda: Tool("t", "", {"properties": {"city": {"multipleOf": float("inf")}}}, untyped), "multipleOf is inf"),
        (lambda: taking(Annotated[int, pydantic.Field(multiple_of=0)], []), "multiple_of must be a positive"),
    ],
)
def test_a_wrong_tool_fails_when_the_agent_is_built(build, message):
    with pytest.raises(ConfigError, match=message):
        Agent(ScriptedModel([]), tools=[build()])


def test_two_tools_with_one_name_are_both_named():
    with pytest.raises(ConfigError, match=r"named t: .*untyped and .*generator"):
        Agent(ScriptedModel([]), tools=[Tool("t", "", {}, untyped), Tool("t", "", {}, generator)])


HOSTILE = '"]); import os; os._exit(1) # {data} \\ \n'


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"properties": {"a": {"type": "integer", "default": 1}}}, {}, {"a": "1"}),
        ({"properties": {"a": {"prefixItems": [{"type": "string"}]}}}, {"a": ["x", 1]}, {"a": [1]}),
        ({"properties": {"a": {"items": [{"type": "string"}]}}}, {"a": ["x", 1]}, {"a": [1]}),
        ({"properties": {"a": {"$ref": "#/$defs/n", "maximum": 3}}, "$defs": {"n": {}}}, {"a": 3}, {"a": 4}),
        (
            {"properties": {"a": {"$ref": "#n"}}, "$defs": {"n": {"$anchor": "n", "type": "null"}}},
            {"a": None},
            {"a": 1},
        ),
        ({"properties": {"a": {"multipleOf": 0.3}}}, {"a": 0.9}, {"a": 10**400}),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
        ({"properties": {"a": {"pattern": r"^[\p{L} ]+\P{L}$"}}}, {"a": "Zoë 1"}, {"a": "Z0e 1"}),
        ({"properties": {"a": {"pattern": "^(?<word>[a-z$]+)$"}}}, {"a": "a$"}, {"a": "a\n"}),
        ({"properties": {HOSTILE: {"const": HOSTILE}}, "required": [HOSTILE]}, {HOSTILE: HOSTILE}, {}),
        ({"properties": {"$ref": {"type": "string"}, "type": {"const": "x"}}}, {"$ref": "a"}, {"$ref": 1}),
    ],
)
async def test_a_raw_schema_is_checked_in_full(schema, good, bad):
    received = []
    raw = Tool("raw", "", {"type": "object", **schema}, lambda **arguments: received.append(arguments))
    results = await call_results([raw], call("raw", good), call("raw", bad), policy=NO_REPAIRS)
    assert [result.outcome for result in results] == ["ok", "rejected"] and received == [good]


async def test_a_remote_reference_is_refused_and_never_fetched(tmp_path):
    (tmp_path / "s.json").write_text("{}")
    async with Server(as_json({})) as server:
        for reference in (server.url, (tmp_path / "s.json").as_uri()):
            with pytest.raises(ConfigError, match="nothing is fetched"):
                Agent(ScriptedModel([]), tools=[Tool("t", "", {"properties": {"city": {"$ref": reference}}}, untyped)])
    assert server.connections == 0


@dataclass
class Add:
    left: Add | Mul | int
    op: Literal["+"]


@dataclass
class Mul:
    left: Add | Mul | int
    op: Literal["*"]


async def test_a_deep_recursive_union_is_judged_without_trying_every_path():
    good, bad, received = 1, "x", []
    for _ in range(40):
        good, bad = {"left": good, "op": "*"}, {"left": bad, "op": "*"}
    results = await call_results([taking(Add | Mul, received)], call("take", value=good), call("take", value=bad))
    assert [result.outcome for result in results] == ["ok", "rejected"] and isinstance(received[0].left, Mul)
    assert "value.left.left" in results[1].text


async def test_what_a_raw_tools_function_cannot_take_goes_back_to_the_model():
    raw = Tool("raw", "", {"properties": {"city": {}}}, untyped)
    extra, missing = await call_results([raw], call("raw", city="a", x=1), call("raw"))
    assert "'x' was unexpected" in extra.text and "'city' is required" in missing.text


@pytest.mark.parametrize("note", ["Args:\n    n: Cents.\n\nNote:\n    Never twice.", "Notes\n-----\nNever twice."])
def test_a_docstrings_cautions_reach_the_model(note):
    def refund(n: int): ...

    refund.__doc__ = f"Refund.\n\n{note}"
    assert tool(refund).description.replace("Notes", "Note") == "Refund.\n\nNote: Never twice."
