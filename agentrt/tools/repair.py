"""Repairs of a model's arguments that lose nothing, for `InvalidArgsPolicy.NORMALIZE`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from agentrt._util.jsonio import loads_exact, without_fence
from agentrt.core.messages import ToolCall
from agentrt.core.tool import Tool
from agentrt.schema.walk import Schema
from agentrt.tools.binding import binding_of

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_MOST_MEMBERS = 64


def repaired(call: ToolCall, tool: Tool) -> ToolCall:
    """The call with valid arguments if a repair gives them; otherwise the call as it is."""
    validator = binding_of(tool).validator
    if call.malformed is None and validator.accepts(call.arguments):
        return call
    arguments = call.arguments
    if call.malformed is not None:
        arguments = _parsed(_parsed(call.malformed))  # Twice, since the JSON may stand inside a JSON string.
    candidates = [arguments]
    if isinstance(arguments, dict) and len(arguments) == 1 and not arguments.keys() & tool.schema.get("properties", ()):
        (wrapped,) = arguments.values()  # The real arguments may stand under one key that the schema does not have.
        candidates.append(_parsed(wrapped))
    for candidate in candidates:
        if isinstance(candidate, dict):
            fitted = _fitted(candidate, [tool.schema], tool.schema)
            if validator.accepts(fitted):
                return ToolCall(call.id, call.name, fitted)
    return call


def _parsed(value: Any) -> Any:
    """The value of JSON text, which may be in a code fence. Anything else comes back as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            return loads_exact(without_fence(value))
    return value


def _fitted(value: Any, schemas: list[Any], root: Schema) -> Any:
    """The value, with each part converted to a type that one of `schemas` allows there, where that can be done."""
    members = list(_members(schemas, root))
    allowed = {kind for member in members for kind in _types_of(member)}
    if allowed and _TYPES.get(type(value), "null") not in allowed:
        value = _converted(value, allowed)
    if isinstance(value, dict):
        return {key: _fitted(item, _schemas_of_key(key, members), root) for key, item in value.items()}
    if isinstance(value, list):
        return [_fitted(item, [member.get("items") for member in members], root) for item in value]
    return value


def _schemas_of_key(key: str, members: list[Schema]) -> list[Any]:
    return [member.get("properties", {}).get(key, member.get("additionalProperties")) for member in members]


def _converted(value: Any, allowed: set[str]) -> Any:
    """The value as one of the `allowed` JSON types if that loses nothing, and otherwise as it is."""
    if type(value) is int and "string" in allowed:
        return str(value)
    parsed = _parsed(value)
    if type(parsed) is float:
        without_trailing_zeros = re.sub(r"(\.\d+?)0+$", r"\1", str(value).strip())
        if repr(parsed) != without_trailing_zeros:
            return value  # A float cannot hold all of those digits.
    if parsed is not None and _TYPES[type(parsed)] in allowed:
        return parsed
    return value


def _types_of(schema: Schema) -> list[str]:
    kinds = schema.get("type") or [_TYPES.get(type(choice), "null") for choice in schema.get("enum", ())]
    if isinstance(kinds, str):
        kinds = [kinds]
    return [*kinds, "integer"] if "number" in kinds else kinds


def _members(schemas: list[Any], root: Schema) -> Iterator[Schema]:
    """These schemas, and those that they refer to or choose between."""
    seen: set[int] = set()
    while schemas and len(seen) < _MOST_MEMBERS:
        schema = schemas.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            schemas += [member for keyword in ("anyOf", "oneOf", "allOf") for member in schema.get(keyword, ())]
            if reference := re.fullmatch(r"#/(\$defs|definitions)/(.+)", schema.get("$ref", "")):
                section, name = reference.groups()
                schemas.append(root.get(section, {}).get(name))
