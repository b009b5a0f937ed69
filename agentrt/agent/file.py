"""An agent's model, settings and MCP servers, from a TOML or JSON file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Check, check_keys, checked, instance, optional, positive, text
from agentrt.settings.config import AgentConfig
from agentrt.settings.files import anchored, naming, read_settings
from agentrt.settings.policy import RunPolicy

_KEYS = ("model", "name", "config", "policy", "mcp")
_SERVER_KEYS = (
    "command",
    "args",
    "env",
    "url",
    "headers",
    "prefix",
    "tools",
    "needs_approval",
    "timeout_s",
    "connect_timeout_s",
)


class AgentFile:
    """An agent's TOML or JSON file, for a program that connects to its MCP servers as `agentrt run` does.

    For a file without `[mcp.NAME]` tables, `Agent.from_file` is shorter.

    ```python
    file = AgentFile("agent.toml")
    servers = file.servers()  # Open each with MCPClient, and pass its tools to the agent.
    agent = Agent(**file.keywords)
    ```

    Raises `ConfigError`, with the file's name, if the file cannot be read or has a wrong key.

    Args:
        path: The file. It is JSON if its name ends in `.json`, and otherwise TOML.
        keywords: Keywords of `Agent`, which win over the file's. A mapping for `config` or `policy` changes only the
            settings that it names.
    """

    def __init__(self, path: str | os.PathLike[str], /, **keywords: Any) -> None:
        self._path = Path(checked("path", instance(str | os.PathLike, "a path"), path))
        data = read_settings(self._path)
        with naming(self._path):
            hint = "Settings go under [config] or [policy], and a model's options under [model]."
            check_keys("the file", data, _KEYS, hint)
            tables = checked("mcp", optional(instance(dict, "tables named [mcp.NAME]")), data.pop("mcp", None))
            keywords = _merged(data, keywords, self._path)
        self._tables: dict[str, Any] = tables or {}
        self.keywords = keywords
        """The keywords for `Agent`. Most values are checked only when the agent is built."""

    def servers(self) -> dict[str, MCPServerSettings]:
        """The `[mcp.NAME]` tables by name. Raises `ConfigError` for a wrong one, or a variable that is not set."""
        servers = {}
        for name, table in self._tables.items():
            with naming(self._path), naming(f"mcp.{name}"):
                servers[name] = MCPServerSettings(table)
        return servers


class MCPServerSettings:
    """One `[mcp.NAME]` table of an `AgentFile`, checked. It has either a `command` or a `url`.

    Each `${VARIABLE}` in `command`, `args`, `env`, `url` and `headers` has been replaced from the environment, so
    these may hold secrets.
    """

    def __init__(self, table: Mapping[str, Any]) -> None:
        if not isinstance(table, Mapping):
            raise ConfigError("each server has a table of its own, named [mcp.NAME]")
        check_keys("Server", table, _SERVER_KEYS)

        def setting(key: str, check: Check, default: Any = None, *, payload: bool = False) -> Any:
            if default is None:
                check = optional(check)
            return checked(f"Server.{key}", check, table.get(key, default), payload=payload)

        self.command: str | None = _expanded(setting("command", text))
        """The program to start, for `MCPClient.stdio`."""
        self.args: tuple[str, ...] = _expanded(setting("args", _texts, (), payload=True))
        """The program's arguments."""
        self.env: dict[str, str] | None = _expanded(_table_of_texts("env", table.get("env")))
        """What the program gets beside a minimal environment."""
        self.url: str | None = _expanded(setting("url", text, payload=True))
        """The server to reach, for `MCPClient.http`."""
        self.headers: dict[str, str] | None = _expanded(_table_of_texts("headers", table.get("headers")))
        """What is sent with each request to `url`."""
        self.prefix: str | None = setting("prefix", text)
        """What is put before each tool's name. For `None`, `agentrt run` uses the table's name and `_`."""
        self.tools: tuple[str, ...] | None = setting("tools", _texts)
        """The tools to offer, by the server's names for them, or `None` for all."""
        self.needs_approval: bool | tuple[str, ...] = setting("needs_approval", _all_or_some, default=False)
        """Whether every tool needs approval, or the server's names for those that do."""
        self.timeout_s: float | None = setting("timeout_s", positive)
        """Seconds that a call may take, or `None` for the client's default."""
        self.connect_timeout_s: float | None = setting("connect_timeout_s", positive)
        """Seconds that the server's start may take, or `None` for the client's default."""
        if bool(self.command) == bool(self.url):
            raise ConfigError("give either a command or a url")
        if self.command and self.headers:
            raise ConfigError("headers go with a url; a command takes env")
        if self.url and (self.args or self.env):
            raise ConfigError("args and env go with a command; a url takes headers")


def agent_keywords(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `Agent` from the file, with the `given` ones in place of its own. It may name no MCP server."""
    file = AgentFile(path, **given)
    if file._tables:
        raise ConfigError(
            f"{path}: only `agentrt run` connects to the servers under [mcp]; in Python, use a file without them, "
            "open each with agentrt.integrations.mcp.MCPClient and pass its tools"
        )
    return file.keywords


def _merged(data: dict[str, Any], given: Mapping[str, Any], path: Path) -> dict[str, Any]:
    keywords = {**data, "config": anchored(data.get("config"), path), **given}
    for key, kind in (("config", AgentConfig), ("policy", RunPolicy)):
        # A mapping changes the file's settings and does not replace them, so that no cap is dropped by accident.
        if isinstance(given.get(key), Mapping) and key in data:
            keywords[key] = kind.from_dict(anchored(data[key], path)).merged(given[key])
    if "model" not in keywords:
        raise ConfigError('it names no model; add model = "host:model"')
    if isinstance(keywords["model"], dict):
        keywords["model"] = _model(dict(keywords["model"]))
    return keywords


def _model(table: dict[str, Any]) -> Any:
    from agentrt import providers
    from agentrt.providers.options import ModelOptions

    if "api_key" in table:
        raise ConfigError("model.api_key: a key does not belong in a file; use the host's environment variable")
    check_keys("model", table, ("name", *ModelOptions.__annotations__))
    return providers.model(checked("model.name", text, table.pop("name", None)), **table)


def _texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of quoted texts")
    return tuple(value)


def _all_or_some(value: Any) -> bool | tuple[str, ...]:
    try:
        return value if isinstance(value, bool) else _texts(value)
    except ValueError:
        raise ValueError("true, false or a list of tool names") from None


def _table_of_texts(name: str, value: Any) -> Any:
    """The error never quotes the value, since it may be a secret."""
    if value is None:
        return None
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise ConfigError(f'{name} must be a table of quoted texts, such as {{ NAME = "${{VARIABLE}}" }}')
    return value


def _expanded(value: Any) -> Any:
    """`value` with each `${VARIABLE}` replaced from the environment. `$${` stands for a literal `${`."""
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_expanded, value))
    return re.sub(r"\$(\$?)\{([^{}]*)\}", _variable, value)


def _variable(found: re.Match[str]) -> str:
    escaped, name = found.groups()
    if escaped:
        return found[0][1:]
    if not os.environ.get(name):
        raise ConfigError(f"the environment variable {name} is not set")
    return os.environ[name]
