"""The constraints in `Annotated`, as `annotated_types` and Pydantic's `Field` write them. Neither is imported.

A schema tells the model what it can. The structured value is checked too, since a schema cannot bound a date, or a
`Decimal` that came as text.
"""

from __future__ import annotations

import datetime as dt
import math
import operator
from collections.abc import Iterable, Sized
from numbers import Number
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.schema.walk import Schema


def _is_multiple(value: Any, step: Any) -> bool:
    import decimal

    with decimal.localcontext(prec=1000, Emin=decimal.MIN_EMIN):  # By default a tiny remainder would round to zero.
        return not value % step


_BOUNDS = {
    "ge": ("minimum", operator.ge, "at least"),
    "gt": ("exclusiveMinimum", operator.gt, "more than"),
    "le": ("maximum", operator.le, "at most"),
    "lt": ("exclusiveMaximum", operator.lt, "less than"),
    "multiple_of": ("multipleOf", _is_multiple, "a multiple of"),
}
_LENGTHS = {"min_length": ("min", operator.ge, "at least"), "max_length": ("max", operator.le, "at most")}
_LENGTH_UNITS = {"string": "Length", "array": "Items", "object": "Properties"}
_TEXTS = ("pattern", "description")
_COMPARABLE = (Number, dt.date, dt.time, dt.timedelta)
_MARKERS = ("SkipValidation", "Tag")  # They add no check.
_UNSUPPORTED_KINDS = ("Predicate", "Timezone")
_UNSUPPORTED_OPTIONS = ("max_digits", "decimal_places", "strip_whitespace", "to_upper", "to_lower")


def constraints_in(notes: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each one's name and value. Raises `ConfigError` for one that would not be enforced."""
    found: list[tuple[str, Any]] = []
    for note in notes:
        if isinstance(note, str):
            found.append(("description", note))
            continue
        if what := _unsupported(note):
            raise ConfigError(f"{what} is not enforced in Annotated; put it in a Pydantic model, or check it yourself")
        if isinstance(step := getattr(note, "multiple_of", None), int | float) and not 0 < step < math.inf:
            raise ConfigError(f"multiple_of must be a positive number, not {step}")
        if isinstance(inner := getattr(note, "metadata", None), list | tuple):
            found += constraints_in(inner)
        found += [(name, value) for name in (*_BOUNDS, *_LENGTHS) if (value := getattr(note, name, None)) is not None]
        found += [(name, value) for name in _TEXTS if isinstance(value := getattr(note, name, None), str)]
    return found


def _unsupported(note: Any) -> str | None:
    kind = note if isinstance(note, type) else type(note)
    if not any(base.__module__.startswith(("pydantic", "annotated_types")) for base in kind.__mro__):
        return None
    validates = hasattr(kind, "__get_pydantic_core_schema__") and "Serializ" not in kind.__name__
    is_marker = kind.__name__ in _MARKERS or isinstance(getattr(note, "discriminator", None), str)
    if (validates and not is_marker) or kind.__name__ in _UNSUPPORTED_KINDS:
        return kind.__name__
    if not isinstance(getattr(note, "pattern", None), str | None):
        return "a compiled pattern"
    if any(isinstance(getattr(note, name, None), str) for name in _BOUNDS):
        return "a bound given as text"
    options = ((name, getattr(note, name, None)) for name in _UNSUPPORTED_OPTIONS)
    return next((name for name, value in options if value is not None and value is not False), None)


def constrained(schema: Schema, notes: Iterable[Any]) -> Schema:
    for name, value in constraints_in(notes):
        if name in _LENGTHS:
            for member in schema.get("anyOf", [schema]):
                if unit := _LENGTH_UNITS.get(str(member.get("type"))):
                    _require(member, _LENGTHS[name][0] + unit, value)
        elif name == "description":
            schema[name] = value
        elif name == "pattern":
            _require(schema, name, value)
        elif isinstance(value, int | float) and abs(value) != math.inf:
            _require(schema, _BOUNDS[name][0], value)
    return schema


def _require(schema: Schema, keyword: str, value: Any) -> None:
    """Add a constraint, and keep any of its kind that is already there."""
    if schema.setdefault(keyword, value) == value:
        return
    if keyword in ("pattern", "multipleOf"):
        schema.setdefault("allOf", []).append({keyword: value})
    else:
        schema[keyword] = (max if keyword.startswith(("min", "exclusiveMin")) else min)(schema[keyword], value)


def check(value: Any, constraints: Iterable[tuple[str, Any]]) -> None:
    """Raises `ValueError`. A bound passes over a union's members that it cannot be about."""
    for name, limit in constraints:
        if name in _LENGTHS and isinstance(value, Sized) and not _LENGTHS[name][1](len(value), limit):
            raise ValueError(f"its length must be {_LENGTHS[name][2]} {limit}")
        if name in _BOUNDS and _is_bounded(value, limit) and not _BOUNDS[name][1](*_comparable(value, limit)):
            raise ValueError(f"it must be {_BOUNDS[name][2]} {limit}")


def _is_bounded(value: Any, limit: Any) -> bool:
    schema_checked_it = isinstance(value, int | float) and isinstance(limit, int | float)
    if schema_checked_it or isinstance(value, bool):
        return False
    return any(isinstance(value, kind) and isinstance(limit, kind) for kind in (*_COMPARABLE, type(limit)))


def _comparable(*pair: Any) -> Iterable[Any]:
    """A float counts as it is written, a date as its midnight, and a UTC offset only if both have one."""
    from decimal import Decimal

    if any(isinstance(side, dt.datetime) for side in pair):
        pair = tuple(dt.datetime.combine(side, dt.time()) if type(side) is dt.date else side for side in pair)
    if all(isinstance(side, dt.datetime | dt.time) for side in pair) and not all(side.tzinfo for side in pair):
        return (side.replace(tzinfo=None) for side in pair)
    return (Decimal(str(side)) if isinstance(side, float) else side for side in pair)
