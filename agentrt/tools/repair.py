"""Repairs of a model's arguments, for `InvalidArgsPolicy.NORMALIZE`. A repair never changes or completes a value."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from attrs import evolve

from agentrt._util import digits
from agentrt._util.json_size import has_too_many_values
from agentrt._util.jsonio import without_fence
from agentrt.core.messages import ToolCall
from agentrt.core.tool import Tool
from agentrt.schema.places import Place
from agentrt.schema.validate import Invalid
from agentrt.tools.binding import Binding, binding_of

_WRAPPERS = ("arguments", "args", "kwargs", "input", "parameters", "params")
"""Keys that say nothing. Under any other, as in `purge({"keep": {...}})`, the key is part of the meaning."""


async def repaired(call: ToolCall, tool: Tool) -> ToolCall:
    """The call with valid arguments if a repair gives them; otherwise the call as it is."""
    binding = binding_of(tool)
    if "place" not in tool.memo:
        tool.memo["place"] = Place.root(tool.schema)
    place = tool.memo["place"]
    for reading in _readings(call, tool.name, place):
        arguments, kept_digits = digits.split(_fitted(reading, place, is_root=True))
        if call.malformed is None and arguments == call.arguments:
            continue
        candidate = ToolCall(call.id, call.name, arguments, digits=kept_digits)
        # Pydantic may take what the schema does not, and then its reading counts.
        if await _is_valid(candidate, binding) and not await _is_valid(call, binding):
            return await _least_changed(candidate, call, tool)
    return call


async def _least_changed(candidate: ToolCall, call: ToolCall, tool: Tool) -> ToolCall:
    """Undo the repair of each argument that Pydantic takes as it was, since it may read the two differently."""
    for name in (tool.hints or {}).keys() & call.arguments.keys():
        if name not in candidate.arguments or candidate.arguments[name] != call.arguments[name]:
            arguments = {**candidate.arguments, name: call.arguments[name]}
            undone = evolve(candidate, arguments=arguments, digits={**candidate.digits, **call.digits})
            if await _is_valid(undone, binding_of(tool)):
                candidate = undone
    return candidate


async def _is_valid(call: ToolCall, binding: Binding) -> bool:
    if call.malformed is not None:
        return False
    try:
        await binding.arguments(call)
    except Invalid:
        return False
    return True


def _readings(call: ToolCall, tool_name: str, place: Place) -> Iterator[dict[str, Any]]:
    """The objects that the model may have meant as the arguments."""
    if call.malformed is None:
        given = digits.joined(call.arguments, call.digits)
    else:
        given = _parsed(_parsed(call.malformed))  # Twice, since the JSON may stand inside a JSON string.
    if not isinstance(given, dict):
        return
    yield given
    if len(given) == 1:
        [(key, inner)] = given.items()
        inner = _parsed(inner)
        if key in (*_WRAPPERS, tool_name) and not place.has_property(key) and isinstance(inner, dict):
            yield inner


def _parsed(value: Any) -> Any:
    """The value of JSON text, which may be in a code fence. Anything else comes back as it is."""
    if isinstance(value, str) and not has_too_many_values(value):
        with suppress(ValueError):
            return digits.loads_written(without_fence(value))
    return value


def _fitted(value: Any, place: Place, *, is_root: bool = False) -> Any:
    """The value, with each part converted to a type that its place allows, where that loses nothing."""
    if not place.allows(value):
        value = _converted(value, place)
    if isinstance(value, list):
        return [_fitted(item, place.item(position)) for position, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    fitted = {}
    for key, item in value.items():
        inner = place.key(key)
        # Inside an argument, a null may mean "clear this", so it goes only where the schema has a default.
        stands_for_default = item is None and not inner.allows(None) and (is_root or inner.has_default())
        if not (stands_for_default and place.has_property(key)):
            fitted[key] = _fitted(item, inner)
    return fitted


def _converted(value: Any, place: Place) -> Any:
    if type(value) is int and "string" in place.types:
        return str(value)
    parsed = _parsed(value)
    if isinstance(parsed, float) and digits.is_rounded(parsed):
        return value
    return parsed if parsed is not None and place.allows(parsed) else value
