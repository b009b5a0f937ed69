"""The constraints in `Annotated`, where Pydantic does not judge the type. `annotated_types` is not imported.

Each constraint that JSON Schema can express goes into the schema. The Python value is checked too,
since a schema cannot bound a date, or a `Decimal` that came as text.
"""

from __future__ import annotations

import datetime as dt
import math
import operator
from collections.abc import Callable, Iterable, Sequence, Sized
from numbers import Number
from typing import Any, NamedTuple

from agentrt.core.errors import ConfigError
from agentrt.schema.values import to_plain
from agentrt.schema.walk import Schema


def _is_multiple(value: Any, step: Any) -> bool:
    import decimal

    with decimal.localcontext(prec=1000, Emin=decimal.MIN_EMIN):  # By default a tiny remainder would round to zero.
        return not value % step


class Constraint(NamedTuple):
    """One thing that `Annotated` says about a value."""

    name: str
    """Its name in `annotated_types`, such as `ge`; a keyword of JSON Schema; or `notes`, for several of those."""
    value: Any
    """The number, date or text that was given for it."""


class _Rule(NamedTuple):
    keyword: str
    """The keyword in JSON Schema. For a length it is only the start, and `_LENGTH_UNITS` has the rest."""
    holds: Callable[[Any, Any], bool]
    wording: str


_BOUNDS = {
    "ge": _Rule("minimum", operator.ge, "at least"),
    "gt": _Rule("exclusiveMinimum", operator.gt, "more than"),
    "le": _Rule("maximum", operator.le, "at most"),
    "lt": _Rule("exclusiveMaximum", operator.lt, "less than"),
    "multiple_of": _Rule("multipleOf", _is_multiple, "a multiple of"),
}
_LENGTHS = {"min_length": _Rule("min", operator.ge, "at least"), "max_length": _Rule("max", operator.le, "at most")}
_LENGTH_UNITS = {"string": "Length", "array": "Items", "object": "Properties"}
_TEXTS = ("pattern", "description", "title")
_COMPARABLE = (Number, dt.date, dt.time, dt.timedelta)


def refuse_unchecked(notes: Iterable[Any]) -> None:
    """Raise `ConfigError` for a note that neither agentrt nor Pydantic checks."""
    if any(type(note).__module__ == "annotated_types" and type(note).__name__ == "Timezone" for note in notes):
        raise ConfigError("Timezone is not enforced in Annotated; use Pydantic's AwareDatetime or NaiveDatetime")


def constraints_in(notes: Sequence[Any]) -> list[Constraint]:
    """The constraints among the extra arguments of `Annotated`. Raises `ConfigError` for one that is not enforced."""
    refuse_unchecked(notes)
    found: list[Constraint] = []
    for note in notes:
        if isinstance(note, str):
            found.append(Constraint("description", note))
            continue
        if any(isinstance(getattr(note, name, None), str) for name in _BOUNDS):
            raise ConfigError("a bound given as text is not enforced in Annotated; give a number or a date")
        step = getattr(note, "multiple_of", None)
        if isinstance(step, int | float) and not 0 < step < math.inf:
            raise ConfigError(f"multiple_of must be a positive number, not {step}")
        inner = getattr(note, "metadata", None)  # Pydantic's `Field` keeps its constraints here.
        if isinstance(inner, list | tuple):
            found += constraints_in(inner)
        for name in (*_BOUNDS, *_LENGTHS):
            if (value := getattr(note, name, None)) is not None:
                found.append(Constraint(name, value))
        for name in _TEXTS:
            if isinstance(value := getattr(note, name, None), str):
                found.append(Constraint(name, value))
        if isinstance(examples := getattr(note, "examples", None), list):
            found.append(Constraint("notes", {"examples": to_plain(examples)}))
        if getattr(note, "deprecated", None):
            found.append(Constraint("notes", {"deprecated": True}))
        if isinstance(extra := getattr(note, "json_schema_extra", None), dict):
            found.append(Constraint("notes", to_plain(extra)))
    return found


def constrained(schema: Schema, notes: Sequence[Any]) -> Schema:
    """Add the constraints among `notes` to `schema`, in place, and return it. Raises `ConfigError`."""
    for name, value in constraints_in(notes):
        if name in _LENGTHS:
            for member in schema.get("anyOf", [schema]):
                if unit := _LENGTH_UNITS.get(str(member.get("type"))):
                    _require(member, _LENGTHS[name].keyword + unit, value)
        elif name == "notes":
            schema.update(value)
        elif name in ("description", "title"):
            schema[name] = value
        elif name == "pattern":
            _require(schema, name, value)
        elif isinstance(value, int | float) and abs(value) != math.inf:
            _require(schema, _BOUNDS[name].keyword, value)
    return schema


def _require(schema: Schema, keyword: str, value: Any) -> None:
    """Add a constraint, and keep any of its kind that is already there."""
    if schema.setdefault(keyword, value) == value:
        return
    if keyword in ("pattern", "multipleOf"):
        schema.setdefault("allOf", []).append({keyword: value})
    elif keyword.startswith(("min", "exclusiveMin")):
        schema[keyword] = max(schema[keyword], value)
    else:
        schema[keyword] = min(schema[keyword], value)


def check(value: Any, constraints: Iterable[Constraint]) -> None:
    """Raise `ValueError` if the value breaks a constraint.

    A constraint on a union applies only to the members that it suits: a minimum says nothing about `None`.
    """
    for name, bound in constraints:
        if name in _LENGTHS and isinstance(value, Sized):
            rule = _LENGTHS[name]
            if not rule.holds(len(value), bound):
                raise ValueError(f"its length must be {rule.wording} {bound}")
        elif name in _BOUNDS and _is_bounded(value, bound):
            rule = _BOUNDS[name]
            if not rule.holds(*_comparable(value, bound)):
                raise ValueError(f"it must be {rule.wording} {bound}")


def _is_bounded(value: Any, bound: Any) -> bool:
    """Whether the bound suits this value, and the schema has not already checked it."""
    schema_checked_it = isinstance(value, int | float) and isinstance(bound, int | float)
    if schema_checked_it or isinstance(value, bool):
        return False
    return any(isinstance(value, kind) and isinstance(bound, kind) for kind in (*_COMPARABLE, type(bound)))


def _comparable(*pair: Any) -> Iterable[Any]:
    """The two values in forms that can be compared.

    Beside a datetime, a date counts as its midnight. UTC offsets count only if both sides have one. A float counts as
    the decimal number that it prints as.
    """
    from decimal import Decimal

    if any(isinstance(side, dt.datetime) for side in pair):
        pair = tuple(map(_midnight_if_date, pair))
    if all(isinstance(side, dt.datetime | dt.time) for side in pair) and not all(side.tzinfo for side in pair):
        return (side.replace(tzinfo=None) for side in pair)
    return (Decimal(str(side)) if isinstance(side, float) else side for side in pair)


def _midnight_if_date(value: Any) -> Any:
    if type(value) is dt.date:
        return dt.datetime.combine(value, dt.time())
    return value
