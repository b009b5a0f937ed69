"""The `[mcp.NAME]` tables of an agent file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from attrs import evolve, frozen

from agentrt import ConfigError, Tool
from agentrt.core.fields import Checked, build, positive, setting, text
from agentrt.integrations.mcp import MCPClient, MCPServerError
from agentrt.settings.files import naming

_VARIABLE = re.compile(r"\$(\$?)\{([^{}]*)\}")


def _texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of quoted texts")
    return tuple(value)


def _all_or_some(value: Any) -> bool | tuple[str, ...]:
    try:
        return value if isinstance(value, bool) else _texts(value)
    except ValueError:
        raise ValueError("true, false or a list of tool names") from None


def _table(name: str, value: Any) -> None:
    """The value is never quoted, since it may be a secret."""
    if value is not None and not (isinstance(value, dict) and all(isinstance(item, str) for item in value.values())):
        raise ConfigError(f'{name} must be a table of quoted texts, such as {{ NAME = "${{VARIABLE}}" }}')


@frozen(kw_only=True)
class Server(Checked):
    command: str | None = setting(text, None)
    args: tuple[str, ...] = setting(_texts, (), payload=True)
    env: dict[str, str] | None = None
    url: str | None = setting(text, None, payload=True)
    headers: dict[str, str] | None = None
    prefix: str | None = setting(text, None)
    tools: tuple[str, ...] | None = setting(_texts, None)
    needs_approval: bool | tuple[str, ...] = setting(_all_or_some, False)
    timeout_s: float | None = setting(positive, None)
    connect_timeout_s: float | None = setting(positive, None)

    def __attrs_post_init__(self) -> None:
        _table("env", self.env)
        _table("headers", self.headers)
        if bool(self.command) == bool(self.url):
            raise ConfigError("give either a command or a url")
        if self.command and self.headers:
            raise ConfigError("headers go with a url; a command takes env")
        if self.url and (self.args or self.env):
            raise ConfigError("args and env go with a command; a url takes headers")


def parse(tables: Mapping[str, Any]) -> dict[str, Server]:
    servers = {}
    for name, table in tables.items():
        with naming(f"mcp.{name}"):
            if not isinstance(table, dict):
                raise ConfigError("each server has a table of its own, named [mcp.NAME]")
            server = build(Server, table)
            fields = {key: _expanded(getattr(server, key)) for key in ("command", "args", "env", "url", "headers")}
            servers[name] = evolve(server, **fields)
    return servers


async def connect(servers: Mapping[str, Server], stack: AsyncExitStack) -> list[Tool]:
    tools: list[Tool] = []
    for name, server in servers.items():
        with naming(f"mcp.{name}"):
            try:
                tools += await _tools(await stack.enter_async_context(_client(server)), name, server)
            except MCPServerError as error:
                raise MCPServerError(f"mcp.{name}: {error}") from None
    return tools


def _client(server: Server) -> MCPClient:
    limits: dict[str, Any] = {
        key: value for key in ("timeout_s", "connect_timeout_s") if (value := getattr(server, key))
    }
    if server.command:
        return MCPClient.stdio(server.command, *server.args, env=server.env, **limits)
    return MCPClient.http(server.url or "", headers=server.headers, **limits)


async def _tools(client: MCPClient, name: str, server: Server) -> list[Tool]:
    prefix = f"{name}_" if server.prefix is None else server.prefix
    tools = {tool.name.removeprefix(prefix): tool for tool in await client.tools(prefix=prefix, include=server.tools)}
    guarded = server.needs_approval
    if isinstance(guarded, bool):
        guarded = tuple(tools) if guarded else ()
    for wanted in guarded:
        if wanted not in tools:  # A misspelt name would leave its tool unguarded.
            raise ConfigError(f"needs_approval: no tool {wanted!r} is offered; the tools are: {', '.join(tools)}")
    return [evolve(tool, needs_approval=True) if own in guarded else tool for own, tool in tools.items()]


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_expanded, value))
    return None if value is None else _VARIABLE.sub(_variable, value)


def _variable(found: re.Match[str]) -> str:
    escaped, name = found.groups()
    if escaped:
        return found[0][1:]
    if not os.environ.get(name):
        raise ConfigError(f"the environment variable {name} is not set")
    return os.environ[name]
