"""A run's own keywords: applying them, and keeping them so that `resume` goes on with the same ones."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import attrs

from agentrt.agent import assembly
from agentrt.core.entries import RunStart
from agentrt.core.errors import ConfigError
from agentrt.core.fields import Settings, settable
from agentrt.runtime.blueprint import Blueprint
from agentrt.schema.formats import format_for
from agentrt.tools.binding import as_tools

KEYWORDS = ("config", "policy", "model", "tools", "output_type")
_SETTINGS = ("config", "policy")
_STORED_KINDS = {"config": dict, "policy": dict, "model": str, "output_type": str}


def apply(blueprint: Blueprint, overrides: Mapping[str, Any]) -> Blueprint:
    changes = {key: getattr(blueprint, key).merged(overrides[key]) for key in _SETTINGS if key in overrides}
    if "model" in overrides:
        changes["model"] = blueprint.resolve_model(overrides["model"])
    if "tools" in overrides:
        changes["tools"] = as_tools((*blueprint.tools, *overrides["tools"]))
    if "output_type" in overrides:
        changes["output_format"] = format_for(overrides["output_type"])
    return assembly.complete(attrs.evolve(blueprint, **changes), blueprint) if changes else blueprint


def given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    overrides = {key: keywords[key] for key in KEYWORDS if keywords.get(key) is not None}
    for key in overrides.keys() & _SETTINGS:
        if not isinstance(overrides[key], Mapping):
            raise ConfigError(
                f"a run's {key}= is a mapping of the fields to change, not {type(overrides[key]).__name__}"
            )
        overrides[key] = _merge({}, overrides[key])
    if tools := as_tools(overrides.pop("tools", ())):
        overrides["tools"] = tools
    return overrides


def to_store(overrides: Mapping[str, Any]) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for key, value in overrides.items():
        try:
            stored[key] = _as_json(value)
        except TypeError:
            stored[key] = None
    return stored


def resumed(start: RunStart, overrides: Mapping[str, Any], deps_given: bool) -> dict[str, Any]:
    """The overrides that the run had, with the new ones on top."""
    if start.has_deps and not deps_given:
        raise ConfigError("the run was started with deps=, which is never stored; pass it again to resume")
    earlier = dict(start.overrides if start.live is None else start.live)
    for key, value in earlier.items():
        if value is None and key not in overrides:
            raise ConfigError(f"the run was started with a {key}= that cannot be stored; pass it again to resume")
        if start.live is None and value is not None and not isinstance(value, _STORED_KINDS.get(key, ())):
            raise ConfigError(f"the saved run is damaged: its {key}= cannot be read")
    if earlier.get("tools") and "tools" in overrides:
        names = {tool.name for tool in overrides["tools"]}
        kept = [tool for tool in earlier["tools"] if tool.name not in names]
        overrides = {**overrides, "tools": (*kept, *overrides["tools"])}
    return _merge(earlier, overrides)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        value = value.as_changes() if isinstance(value, Settings) else value
        if isinstance(value, Mapping) and key != "schema":
            under = merged.get(key)
            under = _fields(under) if isinstance(under, Settings) else under
            value = _merge(under if isinstance(under, Mapping) else {}, value)
        merged[key] = value
    return merged


def _fields(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settable(type(settings))}


def _as_json(value: Any) -> Any:
    if isinstance(value, Settings):
        value = _fields(value)
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if not isinstance(value, str | int | float | None):
        raise TypeError
    return value
