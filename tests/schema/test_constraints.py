from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from annotated_types import Gt, Interval, Le, Len, MultipleOf, Predicate, Timezone
from pydantic import (
    AfterValidator,
    BaseModel,
    Discriminator,
    Field,
    PastDate,
    PlainSerializer,
    PositiveInt,
    SkipValidation,
    StringConstraints,
    dataclasses,
)

from agentrt import Agent, ConfigError, StructuredOutputError, Tool, tool
from agentrt.testing import ScriptedModel, call


class OwnBound(Gt):
    pass


@dataclasses.dataclass
class Priced:
    amount: Annotated[Decimal, Field(decimal_places=2)]


@dataclass
class Labelled(Priced):
    label: str = ""


T = TypeVar("T")


@dataclasses.dataclass
class Offer(Generic[T]):
    amount: Annotated[Decimal, Field(decimal_places=2)]
    item: T


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def taking(hint):
    async def take(value):
        return "ran"

    take.__annotations__ = {"value": hint}
    return tool(take)


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[Decimal, Field(gt=0, le=100)], ["100", 0.5], ["5000", "-3", 5000]),
        (Annotated[Decimal | None, Field(ge=0.1, multiple_of=0.1)], ["0.1", "0.3", None], ["0.25", "0"]),
        (Annotated[float, Field(le=Decimal("100"))], [100], [100.5]),
        (Annotated[date, Interval(ge=date(2030, 1, 1))], ["2030-01-01"], ["2029-12-31"]),
        (Annotated[timedelta, Field(gt=0, lt=timedelta(hours=1))], [1], [0, 3600]),
        (Annotated[float, MultipleOf(0.01)], [19.99, 0.3, 1e27], [0.005]),
        (Annotated[timedelta, MultipleOf(timedelta(minutes=15))], [1800], [1000]),
        (Annotated[datetime, Gt(datetime(2020, 1, 1))], ["2024-01-01T00:00:00Z"], ["2019-01-01T00:00:00Z"]),
        (Annotated[datetime, Gt(date(2020, 1, 1))], ["2020-01-01T10:00:00"], ["2020-01-01T00:00:00Z"]),
        (Annotated[bool | float, Gt(Decimal(1))], [False, 1.5], [1]),
        (Priced, [{"amount": "1.25"}], [{"amount": "1.255"}]),
        (Offer[int], [{"amount": "1", "item": 1}], [{"amount": "1.255", "item": 1}, {"amount": "1", "item": "a"}]),
        (Annotated[PositiveInt, Gt(-5)], [1], [-1]),
        (Annotated[int, Le(10), Le(100), Le(5)], [5], [6, 50]),
        (Annotated[int, MultipleOf(2), MultipleOf(3)], [6], [2, 3]),
        (Annotated[str, Field(pattern="^a"), Field(pattern="b$")], ["ab"], ["xb", "ax"]),
        (Annotated[Decimal, MultipleOf(Decimal("0.01"))], ["1e27"], ["1e-9999999", "1e9999999"]),
        (Annotated[date | timedelta, Gt(date(2030, 1, 1))], [5, "2030-01-02"], ["2030-01-01"]),
        (SkipValidation[int], [1, "a"], []),
        (Annotated[str, AfterValidator(int)], ["1"], ["a"]),
        (Annotated[str, Predicate(str.islower)], ["a"], ["A"]),
        (Annotated[Decimal, Field(decimal_places=0)], ["1"], ["1.5"]),
        (Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], [" a "], [" "]),
        (PastDate, ["2020-01-01"], ["2999-01-01"]),
        (Annotated[Cat | Dog, Discriminator("kind")], [{"kind": "dog"}], [{"kind": "fox"}]),
        (Cat | Dog, [{"kind": "cat"}, {"kind": "dog"}], [{"kind": "fox"}]),
        (Annotated[int | str, OwnBound(0)], [1, "any"], [0]),
        (Annotated[set[int], Len(2)], [[1, 2]], [[1, 1]]),
        (dict[Annotated[str, Field(pattern="^a", max_length=2)], int], [{"ab": 1}], [{"b": 1}, {"abc": 1}]),
        (list[Annotated[Decimal, Gt(0), PlainSerializer(str)]], [["1"]], [["1", "0"]]),
    ],
)
async def test_a_constraint_is_enforced_where_a_schema_cannot_say_it(hint, good, bad):
    model = ScriptedModel([[call("take", value=value) for value in good + bad], "Done."])
    await Agent(model, tools=[taking(hint)]).run("go")
    outcomes = [message.outcome for message in model.requests[1].messages[2:]]
    assert outcomes == ["ok"] * len(good) + ["rejected"] * len(bad)


async def test_a_subclass_of_a_pydantic_dataclass_keeps_its_class_and_fields():
    model = ScriptedModel(['{"amount": "1.255", "label": "a"}', '{"amount": "1.25", "label": "a"}'])
    result = await Agent(model, output_type=Labelled).run("go")
    assert result.output == Labelled(Decimal("1.25"), "a")


async def test_an_answer_is_held_to_its_constraints_too():
    with pytest.raises(StructuredOutputError, match="at most 100"):
        await Agent(ScriptedModel(lambda _: '{"value": "101"}'), output_type=Annotated[Decimal, Field(le=100)]).run(
            "go"
        )


@pytest.mark.parametrize(
    ("hint", "says"),
    [
        (Annotated[str, Field(ge="0")], "a bound given as text"),
        (Annotated[datetime, Timezone(None)], "Timezone"),
        (Annotated[datetime, Field(description="When."), Timezone(None)], "Timezone"),
    ],
)
def test_a_constraint_that_would_be_ignored_is_refused(hint, says):
    with pytest.raises(ConfigError, match=f"value: {says} is not enforced"):
        taking(hint)


async def test_unique_items_are_compared_as_json_does():
    unique = [[1, True, "1", "True", [1], {"1": 1}, None, 0, False], [[], {}], [{"id": n} for n in range(5000)]]
    repeated = [[1, 1.0], [{"a": [1], "b": 2}, {"b": 2, "a": [1.0]}]]
    take = Tool("take", "", {"properties": {"value": {"uniqueItems": True}}}, lambda value: "ran")
    model = ScriptedModel([[call("take", value=value) for value in unique + repeated], "Done."])
    await Agent(model, tools=[take]).run("go")
    assert [message.outcome for message in model.requests[1].messages[2:]] == ["ok"] * 3 + ["rejected"] * 2
