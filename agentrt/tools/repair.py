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
    arguments = call.arguments if call.malformed is None else _parsed(_parsed(call.malformed))
    candidates = [arguments]
    if isinstance(arguments, dict) and len(arguments) == 1 and not arguments.keys() & tool.schema.get("properties", ()):
        candidates.append(_parsed(*arguments.values()))
    for candidate in candidates:
        if isinstance(candidate, dict) and validator.accepts(fitted := _fitted(candidate, [tool.schema], tool.schema)):
            return ToolCall(call.id, call.name, fitted)
    return call


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return loads_exact(without_fence(value))
    return value


def _fitted(value: Any, schemas: list[Any], root: Schema) -> Any:
    members = list(_members(schemas, root))
    allowed = {kind for member in members for kind in _types_of(member)}
    if allowed and _TYPES.get(type(value), "null") not in allowed:
        value = _converted(value, allowed)
    if isinstance(value, dict):
        return {
            key: _fitted(item, [m.get("properties", {}).get(key, m.get("additionalProperties")) for m in members], root)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_fitted(item, [member.get("items") for member in members], root) for item in value]
    return value


def _converted(value: Any, allowed: set[str]) -> Any:
    if type(value) is int and "string" in allowed:
        return str(value)
    parsed = _parsed(value)
    if type(parsed) is float and repr(parsed) != re.sub(r"(\.\d+?)0+$", r"\1", str(value).strip()):
        return value  # A float cannot hold all of those digits.
    return parsed if parsed is not None and _TYPES[type(parsed)] in allowed else value


def _types_of(schema: Schema) -> list[str]:
    kinds = schema.get("type") or [_TYPES.get(type(choice), "null") for choice in schema.get("enum", ())]
    kinds = [kinds] if isinstance(kinds, str) else kinds
    return [*kinds, "integer"] if "number" in kinds else kinds


def _members(schemas: list[Any], root: Schema) -> Iterator[Schema]:
    """These schemas, and those that they refer to or choose between."""
    seen: set[int] = set()
    while schemas and len(seen) < _MOST_MEMBERS:
        if isinstance(schema := schemas.pop(), dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            schemas += [member for keyword in ("anyOf", "oneOf", "allOf") for member in schema.get(keyword, ())]
            if reference := re.fullmatch(r"#/(\$defs|definitions)/(.+)", schema.get("$ref", "")):
                schemas.append(root.get(reference[1], {}).get(reference[2]))
