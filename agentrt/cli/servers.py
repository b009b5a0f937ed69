"""Connecting to the MCP servers of an agent file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from attrs import evolve

from agentrt import ConfigError, MCPServerSettings, Tool
from agentrt.integrations.mcp import MCPClient, MCPServerError


async def connect(servers: Mapping[str, MCPServerSettings], stack: AsyncExitStack) -> list[Tool]:
    """The tools of all the servers, which stay open until `stack` closes. An error names the server's table."""
    tools: list[Tool] = []
    for name, server in servers.items():
        try:
            client = await stack.enter_async_context(_client(name, server))
            tools += await _tools(client, name, server)
        except MCPServerError as error:
            raise MCPServerError(f"mcp.{name}: {error}") from None
        except ConfigError as error:
            raise ConfigError(f"mcp.{name}: {error}") from None
    return tools


def _client(name: str, server: MCPServerSettings) -> MCPClient:
    timeouts: dict[str, Any] = {}
    if server.timeout_s is not None:
        timeouts["timeout_s"] = server.timeout_s
    if server.connect_timeout_s is not None:
        timeouts["connect_timeout_s"] = server.connect_timeout_s
    if server.command:
        return MCPClient.stdio(server.command, *server.args, env=server.env, name=name, **timeouts)
    return MCPClient.http(server.url or "", headers=server.headers, name=name, **timeouts)


async def _tools(client: MCPClient, name: str, server: MCPServerSettings) -> list[Tool]:
    prefix = f"{name}_" if server.prefix is None else server.prefix
    offered = await client.tools(prefix=prefix, include=server.tools)
    tools = {tool.name.removeprefix(prefix): tool for tool in offered}
    needing_approval = server.needs_approval
    if isinstance(needing_approval, bool):
        needing_approval = tuple(tools) if needing_approval else ()
    for wanted in needing_approval:
        if wanted in tools:
            tools[wanted] = evolve(tools[wanted], needs_approval=True)
        elif not await _is_unusable(client, wanted):  # A misspelt name would let its tool run without approval.
            raise ConfigError(f"needs_approval: no tool {wanted!r} is offered; the tools are: {', '.join(tools)}")
    return list(tools.values())


async def _is_unusable(client: MCPClient, name: str) -> bool:
    """Whether the server lists this tool, and the client leaves it out."""
    try:
        return not await client.tools(include=[name])
    except ConfigError:
        return False
