"""A run's own keywords: applying them, and keeping them so that `resume` goes on with the same ones."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import attrs

from agentrt.agent import assembly
from agentrt.core.entries import RunStart
from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, field_values
from agentrt.core.hosted import Hosted
from agentrt.core.tool import Tool
from agentrt.runtime.blueprint import Blueprint
from agentrt.schema.formats import format_for
from agentrt.settings.merge import merged
from agentrt.tools.toolset import ToolSource, as_sources

KEYWORDS = ("config", "policy", "model", "tools", "output_type")
"""The keywords of a run that change the agent's blueprint."""
_SETTINGS = ("config", "policy")
_STORED_KINDS = {"config": dict, "policy": dict, "model": str, "output_type": str}


def apply(blueprint: Blueprint, overrides: Mapping[str, Any]) -> Blueprint:
    """The blueprint with these overrides, checked again. With none it is the same object."""
    changes: dict[str, Any] = {}
    if "config" in overrides:
        changes["config"] = blueprint.config.merged(overrides["config"])
    if "policy" in overrides:
        changes["policy"] = blueprint.policy.merged(overrides["policy"])
    if "model" in overrides:
        changes["model"] = blueprint.resolve_model(overrides["model"])
    if "tools" in overrides:
        changes["tool_sources"] = as_sources((*blueprint.tool_sources, *overrides["tools"]))
    if "output_type" in overrides:
        changes["output_format"] = format_for(overrides["output_type"])
    if not changes:
        return blueprint
    return assembly.complete(attrs.evolve(blueprint, **changes), blueprint)


def given(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides among a run's keywords, checked. One that is `None` counts as not given."""
    overrides = {key: keywords[key] for key in KEYWORDS if keywords.get(key) is not None}
    if not overrides:
        return overrides
    for key in overrides.keys() & _SETTINGS:
        if not isinstance(overrides[key], Mapping):
            raise ConfigError(
                f"a run's {key}= is a mapping of the fields to change, not {type(overrides[key]).__name__}"
            )
        overrides[key] = merged({}, overrides[key])
    if tools := as_sources(overrides.pop("tools", ())):
        overrides["tools"] = tools
    return overrides


def to_store(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides as JSON data. One that JSON cannot hold becomes `None`, so that `resume` asks for it again."""
    stored: dict[str, Any] = {}
    for key, value in overrides.items():
        try:
            stored[key] = _as_json(value)
        except TypeError:
            stored[key] = None
    return stored


def resumed(start: RunStart, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides that the run had, with the new ones on top."""
    stored_or_live = start.overrides if start.live is None else start.live
    earlier = dict(stored_or_live)
    for key, value in earlier.items():
        if value is None and key not in overrides:
            raise ConfigError(f"the run was started with a {key}= that cannot be stored; pass it again to resume")
        if start.live is None and value is not None and not isinstance(value, _STORED_KINDS.get(key, ())):
            raise ConfigError(f"the saved run is damaged: its {key}= cannot be read")
    if earlier.get("tools") and "tools" in overrides:
        # A tool that is given again replaces its namesake, and toolsets that are given again replace the earlier ones.
        replaced = {_name_of(source) for source in overrides["tools"]}
        kept = [source for source in earlier["tools"] if _name_of(source) not in replaced]
        overrides = {**overrides, "tools": (*kept, *overrides["tools"])}
    return merged(earlier, overrides)


def _name_of(source: ToolSource) -> str | None:
    if isinstance(source, Hosted):
        return f"hosted {source.kind}"
    return source.name if isinstance(source, Tool) else None


def _as_json(value: Any) -> Any:
    """Raises `TypeError` for a value that JSON cannot hold."""
    if isinstance(value, Checked):
        value = field_values(value)
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if not isinstance(value, str | int | float | None):
        raise TypeError
    return value
