"""Whether a Python value already has a type. Only classes are checked here; a schema checks the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from agentrt.schema import hints
from agentrt.schema.derive import ARRAYS, MAPPINGS, is_fixed_tuple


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
    if (inner := hints.unwrap(hint)) is not hint:
        return is_instance(value, inner)
    if hints.is_literal(hint):
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if is_typeddict(origin):
        return isinstance(value, dict) and _fields_fit(value, hint)
    if not isinstance(value, int | float if hint is float else origin):
        return False
    if hints.is_record(hint):
        names = [field.name for field in hints.fields_of(hint)]
        return _fields_fit({name: getattr(value, name) for name in names if hasattr(value, name)}, hint)
    return not arguments or _items_fit(value, hint)


def _fields_fit(values: Mapping[str, Any], hint: Any) -> bool:
    return all(is_instance(values[field.name], field.hint) for field in hints.fields_of(hint) if field.name in values)


def _items_fit(value: Any, hint: Any) -> bool:
    arguments = get_args(hint)
    if is_fixed_tuple(hint):
        return len(value) == len(arguments) and all(map(is_instance, value, arguments))
    if get_origin(hint) in MAPPINGS:
        return all(is_instance(key, arguments[0]) and is_instance(item, arguments[1]) for key, item in value.items())
    return get_origin(hint) in ARRAYS and all(is_instance(item, arguments[0]) for item in value)
