"""Whether a value that the application gave already has a type, or is plain data that can be converted to it."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, get_args, get_origin

from typing_extensions import is_typeddict

from agentrt.schema import constraints, hints
from agentrt.schema.derive import ARRAYS, MAPPINGS, is_fixed_tuple, validator_of
from agentrt.schema.values import to_plain

_fields_of = lru_cache(maxsize=1024)(hints.fields_of)


def is_instance(value: Any, hint: Any) -> bool:
    """As `isinstance`, for any hint that has a schema, and at every depth."""
    origin = get_origin(hint) or hint
    arguments = get_args(hint)
    if hint is Any:
        return True
    if hint is None:
        return value is None
    if hints.is_union(hint):
        return any(is_instance(value, member) for member in arguments)
    if hints.is_pydantic(hint):
        return bool(hints.pydantic_type(hint).is_instance(value))
    if origin is Annotated and not _is_within_bounds(value, hint):
        return False
    if (inner := hints.unwrap(hint)) is not hint:
        return is_instance(value, inner)
    if hints.is_literal(hint):
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if is_typeddict(origin):
        return isinstance(value, dict) and _fields_fit(value, hint)
    if hint in (int, float):
        return isinstance(value, int | hint) and not isinstance(value, bool)
    if not isinstance(value, origin):
        return False
    if hints.is_record(hint):
        names = [field.name for field in _fields_of(hint)]
        return _fields_fit({name: getattr(value, name) for name in names if hasattr(value, name)}, hint)
    return not arguments or _items_fit(value, hint)


def is_data(value: Any) -> bool:
    """Whether JSON holds all of the value. An instance of a class may have a secret or a field that it leaves out."""
    if isinstance(value, dict):
        return all(is_data(key) and is_data(item) for key, item in value.items())
    if type(value) in ARRAYS:
        return all(map(is_data, value))
    is_standard = type(value).__module__.partition(".")[0] in ("datetime", "decimal", "pathlib", "uuid")
    return is_standard or isinstance(value, str | int | float | enum.Enum | None)


def _is_within_bounds(value: Any, hint: Any) -> bool:
    required = constraints.constraints_in(get_args(hint)[1:])
    try:
        constraints.check(value, required)
    except ValueError:
        return False
    return not isinstance(value, str | int | float) or validator_of(hint).accepts(to_plain(value))


def _fields_fit(values: Mapping[str, Any], hint: Any) -> bool:
    return all(is_instance(values[field.name], field.hint) for field in _fields_of(hint) if field.name in values)


def _items_fit(value: Any, hint: Any) -> bool:
    arguments = get_args(hint)
    if is_fixed_tuple(hint):
        return len(value) == len(arguments) and all(map(is_instance, value, arguments))
    if get_origin(hint) in MAPPINGS:
        return all(is_instance(key, arguments[0]) and is_instance(item, arguments[1]) for key, item in value.items())
    return get_origin(hint) in ARRAYS and all(is_instance(item, arguments[0]) for item in value)
