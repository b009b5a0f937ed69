"""Over generated types: a value comes back equal or is refused, and Pydantic's types are judged as Pydantic does."""

import dataclasses
import enum
import json
import operator
import random
from datetime import date
from decimal import Decimal
from functools import reduce
from typing import Annotated, Any, Literal
from uuid import UUID

import attrs
import pydantic
import pytest
from typing_extensions import TypedDict

from agentrt._util.digits import Written, dumps_written
from agentrt.extend import Invalid
from agentrt.schema.formats import format_for

Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
LEAVES = {
    int: [0, 1, -7, 2**64 + 1],
    float: [0.1, -2.5, 1e300],
    bool: [True, False],
    str: ["", "7", "true", 'é\n"'],
    Decimal: [Decimal("19.90"), Decimal("12345678901234567.89"), Decimal(10**25 + 1)],
    date: [date(2020, 2, 29)],
    UUID: [UUID(int=7)],
    Colour: list(Colour),
    Literal["a", 3]: ["a", 3],
    Annotated[int, pydantic.Field(ge=1)]: [1, 10**20],
}
OTHER_JSON = [None, True, 1, 0, 2.5, 3.0, "3", "x", "2020-01-02", [], [1], {}, {"other": 1}]


def model(name, fields):
    return pydantic.create_model(name, **{key: (hint, ...) for key, hint in fields.items()})


CLASSES = [
    model,
    lambda name, fields: dataclasses.make_dataclass(name, fields.items()),
    lambda name, fields: attrs.make_class(name, {key: attrs.field(type=hint) for key, hint in fields.items()}),
    TypedDict,
]


def generated(rng, depth, classes):
    """A type, a value of it, and that value as JSON data, in which a `Decimal` is a number."""
    shape = rng.choice(["leaf", "list", "dict", "tuple", "optional", "class", "union"]) if depth else "leaf"
    if shape == "leaf":
        hint = rng.choice(list(LEAVES))
        value = rng.choice(LEAVES[hint])
        if hint is Decimal:
            return hint, value, Written(str(value)) if "." in str(value) else int(value)
        return hint, value, json.loads(pydantic.TypeAdapter(Any).dump_json(value))
    if shape in ("class", "union"):
        return generated_class(rng, depth, classes, in_union=shape == "union")
    hint, value, data = generated(rng, depth - 1, classes)
    if shape == "list":
        return list[hint], [value, value], [data, data]
    if shape == "dict":
        return dict[str, hint], {"k": value}, {"k": data}
    if shape == "tuple":
        return tuple[hint, int], (value, 1), [data, 1]
    return hint | None, value, data


def generated_class(rng, depth, classes, *, in_union):
    """In a union, its rival has all of its fields but the last, and so could take its value with a loss."""
    fields = {name: generated(rng, depth - 1, classes) for name in "abc"[: rng.randint(1, 3)]}
    hints, values, data = ({name: parts[n] for name, parts in fields.items()} for n in range(3))
    make = rng.choice(classes)
    if make is model:  # Pydantic cannot hold every other kind of class.
        return (
            generated_class(rng, depth, [model], in_union=in_union)
            if classes != [model]
            else of_model(rng, hints, values, data, in_union)
        )
    kind = make("Made", hints)
    rival = (
        rng.choice(classes[1:])("Rival", dict(list(hints.items())[:-1])) if rng.random() < 0.5 else model("Rival", {})
    )
    return reduce(operator.or_, rng.sample([kind, rival], 2)) if in_union else kind, kind(**values), data


def of_model(rng, hints, values, data, in_union):
    kind = model("Made", hints)
    rival = model("Rival", dict(list(hints.items())[:-1]))
    return reduce(operator.or_, rng.sample([kind, rival], 2)) if in_union else kind, kind(**values), data


async def parsed(hint, data):
    form = format_for(hint)
    return await form.parse(dumps_written({"value": data} if form.is_wrapped else data).decode())


@pytest.mark.parametrize("seed", range(10))
async def test_a_value_comes_back_equal(seed):
    rng = random.Random(seed)
    for _ in range(20):
        hint, value, data = generated(rng, 3, CLASSES)
        if hint is not str:
            assert repr(await parsed(hint, data)) == repr(value), hint


def mutated(rng, data):
    """The data with one part replaced, and that part before and after."""
    if isinstance(data, dict | list) and data and rng.random() < 0.85:
        key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
        data = data.copy()
        data[key], before, after = mutated(rng, data[key])
        return data, before, after
    after = rng.choice(OTHER_JSON)
    return after, data, after


@pytest.mark.parametrize("seed", range(10))
async def test_a_pydantic_model_takes_what_pydantic_takes_but_true_is_not_1(seed):
    rng = random.Random(seed)
    outcomes = set()
    for _ in range(8):
        hint, _, data = generated_class(rng, 3, [model], in_union=False)
        data = json.loads(
            dumps_written(data), parse_float=lambda text: text if "19.9" in text or len(text) > 15 else float(text)
        )
        for _ in range(25):
            changed, before, after = mutated(rng, data)
            try:
                theirs = hint.model_validate_json(json.dumps(changed))
            except pydantic.ValidationError:
                theirs = None
            try:
                ours = await parsed(hint, changed)
            except Invalid:
                ours = None
            mixes_true_and_1 = isinstance(after, int | float) and (type(before) is bool) != (type(after) is bool)
            if not (mixes_true_and_1 and ours is None):
                assert ours == theirs, (hint.model_fields, changed)
            if mixes_true_and_1 and type(before) in (int, float, bool):
                assert ours is None or "Rival" in repr(ours), (hint.model_fields, changed)
            outcomes.add(ours is None)
    assert outcomes == {True, False}
