"""Settings as plain data, and as TOML."""

from __future__ import annotations

import copy
import enum
import json
from collections.abc import Mapping
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, field_values
from agentrt.core.request import Model


def to_dict(settings: Checked) -> dict[str, Any]:
    """The fields, at every depth."""
    data = {name: _plain(name, value) for name, value in field_values(settings).items()}
    if data.get("hedge_after_s") is None:
        data.pop("hedge_after_s", None)  # A release that has no hedging can then still read the policy.
    return data


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, Checked):
        return to_dict(value)
    if isinstance(value, tuple):
        return [_plain(name, item) for item in value]
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, Model):  # Never the object, which holds a key.
        return value.spec
    if callable(value):
        raise ConfigError(f"{name} is a function, which cannot be saved")
    return copy.deepcopy(value)


def to_toml(data: Mapping[str, Any]) -> str:
    """What `to_dict` gave, as TOML text."""
    import tomli_w

    return tomli_w.dumps(_without_nulls(data))


def _without_nulls(data: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null. An unset field is left out, and a schema, which may hold a null, is written as JSON text."""
    kept: dict[str, Any] = {}
    for key, value in data.items():
        if value is None:
            continue
        if key == "schema":
            value = json.dumps(value)
        elif isinstance(value, dict):
            value = _without_nulls(value)
        kept[key] = value
    return kept
