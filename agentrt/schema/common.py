"""Recognising a common schema as valid, without the metaschema, whose check takes about a millisecond.

This may say no to a valid schema, which is then checked in full. It never says yes to an invalid one.
"""

import math
from collections.abc import Callable
from typing import Any

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_DEEPEST = 16


def is_common(schema: Any, depth: int = 0) -> bool:
    """Whether `schema` has only the most common keywords, each with a valid value."""
    if type(schema) is not dict or depth > _DEEPEST:
        return False
    for keyword, value in schema.items():
        if keyword == "properties":
            is_valid = type(value) is dict and all(map(_is_text, value)) and _are_common(value.values(), depth)
        elif keyword == "anyOf":
            is_valid = type(value) is list and bool(value) and _are_common(value, depth)
        elif keyword in ("items", "additionalProperties"):
            is_valid = type(value) is bool or is_common(value, depth + 1)
        else:
            is_valid = keyword in _RULES and _RULES[keyword](value)
        if not is_valid:
            return False
    return True


def _are_common(schemas: Any, depth: int) -> bool:
    return all(is_common(schema, depth + 1) for schema in schemas)


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -math.inf < value < math.inf


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_scalar(value: Any) -> bool:
    return value is None or type(value) in (str, bool) or _is_number(value)


def _are_names(value: Any) -> bool:
    return type(value) is list and all(map(_is_text, value)) and len(set(value)) == len(value)


def _is_type(value: Any) -> bool:
    names = [value] if _is_text(value) else value
    return _are_names(names) and bool(names) and all(name in _TYPES for name in names)


_RULES: dict[str, Callable[[Any], bool]] = {
    "type": _is_type,
    "required": _are_names,
    "enum": lambda value: _are_names(value) and bool(value),
    "default": _is_scalar,
    **dict.fromkeys(("title", "description", "format"), _is_text),
    **dict.fromkeys(("minimum", "maximum"), _is_number),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
}
