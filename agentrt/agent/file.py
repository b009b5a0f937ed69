"""An agent's model and settings, from a TOML or JSON file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.fields import check_keys, checked, instance, optional, text
from agentrt.settings.config import AgentConfig
from agentrt.settings.files import anchored, naming, read_settings
from agentrt.settings.policy import RunPolicy

KEYS = ("model", "name", "config", "policy", "mcp")


def agent_keywords(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `Agent` from the file, with the `given` ones in place of its own."""
    keywords, servers = keywords_and_servers(path, given)
    if servers:
        raise ConfigError(
            f"{path}: only `agentrt run` connects to the servers under [mcp]; in Python, use a file without them, "
            "open each with agentrt.integrations.mcp.MCPClient and pass its tools"
        )
    return keywords


def keywords_and_servers(path: Path, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The same keywords, and the `[mcp.NAME]` tables as they were written."""
    data = read_settings(path)
    with naming(path):
        check_keys(
            "the file", data, KEYS, "Settings go under [config] or [policy], and a model's options under [model]."
        )
        servers = checked("mcp", optional(instance(dict, "tables named [mcp.NAME]")), data.pop("mcp", None))
        keywords = {**data, "config": anchored(data.get("config"), path), **given}
        for key, kind in (("config", AgentConfig), ("policy", RunPolicy)):
            if isinstance(given.get(key), Mapping) and key in data:  # As for a run: a cap is not dropped by accident.
                keywords[key] = kind.from_dict(anchored(data[key], path)).merged(given[key])
        if "model" not in keywords:
            raise ConfigError('it names no model; add model = "host:model"')
        if isinstance(table := keywords["model"], dict):
            keywords["model"] = _model(dict(table))
    return keywords, servers or {}


def _model(table: dict[str, Any]) -> Any:
    from agentrt import providers
    from agentrt.providers.http import ModelOptions

    if "api_key" in table:
        raise ConfigError("model.api_key: a key does not belong in a file; use the host's environment variable")
    check_keys("model", table, ("name", *ModelOptions.__annotations__))
    return providers.model(checked("model.name", text, table.pop("name", None)), **table)
