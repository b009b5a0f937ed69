"""Settings to and from plain data, through cattrs. Imported on first use."""

from __future__ import annotations

import copy
import enum
import json
from collections.abc import Mapping
from typing import Any

import cattrs
import tomli_w

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Settings, checked, group, settable
from agentrt.core.request import Model

converter = cattrs.Converter()


def _fields(settings: Settings) -> dict[str, Any]:
    return {name: _value(name, getattr(settings, name)) for name in settable(type(settings))}


def _value(name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return [_value(name, item) for item in value]
    if isinstance(value, Model):  # Never the object, which holds a key.
        return getattr(value, "spec", value.name)
    if callable(value):
        raise ConfigError(f"{name} is a function, which cannot be saved")
    return copy.deepcopy(value) if isinstance(value, dict) else converter.unstructure(value)


converter.register_unstructure_hook(Settings, _fields)
converter.register_unstructure_hook(enum.Enum, lambda member: member.name.lower())
converter.register_structure_hook(Settings, lambda data, kind: checked(kind.__name__, group(kind), data))


def to_toml(data: Mapping[str, Any]) -> str:
    return tomli_w.dumps(_without_nulls(data))


def _without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null. An unset field is left out, and a schema, which may hold one, is written as JSON text."""
    return {
        key: json.dumps(value) if key == "schema" else _without_nulls(value) if isinstance(value, dict) else value
        for key, value in data.items()
        if value is not None
    }
