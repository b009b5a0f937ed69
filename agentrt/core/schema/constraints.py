"""The constraints in `Annotated`, as `annotated_types` and Pydantic's `Field` write them. Neither is imported.

A schema tells the model what it can. The structured value is checked too, since a schema cannot bound a date, or a
`Decimal` that came as text.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sized
from numbers import Number
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.schema.walk import Schema

_BOUNDS = {
    "ge": ("minimum", operator.ge, "at least"),
    "gt": ("exclusiveMinimum", operator.gt, "more than"),
    "le": ("maximum", operator.le, "at most"),
    "lt": ("exclusiveMaximum", operator.lt, "less than"),
    "multiple_of": ("multipleOf", lambda value, step: value % step == 0, "a multiple of"),
}
_LENGTHS = {"min_length": ("min", operator.ge, "at least"), "max_length": ("max", operator.le, "at most")}
_LENGTH_UNITS = {"string": "Length", "array": "Items", "object": "Properties"}
_TEXTS = ("pattern", "description")
_UNSUPPORTED = (
    *("func", "max_digits", "decimal_places", "strip_whitespace", "to_upper", "to_lower"),
    *("uuid_version", "path_type", "encoder"),
)


def constraints_in(notes: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each one's name and value. Raises `ConfigError` for one that would not be enforced."""
    found: list[tuple[str, Any]] = []
    for note in notes:
        if isinstance(note, str):
            found.append(("description", note))
            continue
        if any(base.__module__.startswith(("pydantic", "annotated_types")) for base in type(note).__mro__):
            _refuse_unsupported(note)
        if isinstance(inner := getattr(note, "metadata", None), list):
            found += constraints_in(inner)
        found += [(name, value) for name in (*_BOUNDS, *_LENGTHS) if (value := getattr(note, name, None)) is not None]
        found += [(name, value) for name in _TEXTS if isinstance(value := getattr(note, name, None), str)]
    return found


def _refuse_unsupported(note: Any) -> None:
    kind = type(note).__name__
    used = [name for name in _UNSUPPORTED if (value := getattr(note, name, None)) is not None and value is not False]
    if not isinstance(getattr(note, "pattern", None), str | None):
        used.append("a compiled pattern")
    if (used and not kind.endswith("Serializer")) or kind == "Timezone":
        what = kind if used in ([], ["func"]) else used[0]
        raise ConfigError(f"{what} is not enforced in Annotated; put it in a Pydantic model, or check it yourself")


def constrained(schema: Schema, notes: Iterable[Any]) -> Schema:
    for name, value in constraints_in(notes):
        if name in _LENGTHS:
            for member in schema.get("anyOf", [schema]):
                if unit := _LENGTH_UNITS.get(str(member.get("type"))):
                    member[_LENGTHS[name][0] + unit] = value
        elif name in _TEXTS:
            schema[name] = value
        elif isinstance(value, int | float) and abs(value) != math.inf:
            schema[_BOUNDS[name][0]] = value
    return schema


def check(value: Any, constraints: Iterable[tuple[str, Any]]) -> None:
    """Raises `ValueError`. A bound passes over a union's members that it cannot be about."""
    for name, limit in constraints:
        if name in _LENGTHS and isinstance(value, Sized) and not _LENGTHS[name][1](len(value), limit):
            raise ValueError(f"its length must be {_LENGTHS[name][2]} {limit}")
        if name in _BOUNDS and _is_bounded(value, limit) and not _BOUNDS[name][1](*_comparable(value, limit)):
            raise ValueError(f"it must be {_BOUNDS[name][2]} {limit}")


def _is_bounded(value: Any, limit: Any) -> bool:
    return value is not None and all(isinstance(value, kind) == isinstance(limit, kind) for kind in (Number, Sized))


def _comparable(value: Any, limit: Any) -> tuple[Any, Any]:
    """Numbers as they are written, so that 0.3 is a multiple of 0.1."""
    from decimal import Decimal

    if isinstance(value, float | Decimal) or isinstance(limit, float | Decimal):
        return Decimal(str(value)), Decimal(str(limit))
    return value, limit
