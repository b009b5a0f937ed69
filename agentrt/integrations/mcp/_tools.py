"""From a server's list to tools. Its annotations are never read, since a server may say anything about itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from agentrt import Agent, ConfigError, Request, Response, Tool
from agentrt.integrations.mcp._errors import excerpt
from agentrt.providers import Model

Entry = dict[str, Any]
"""A tool as the server listed it, of which only the name has been checked."""


class _NoModel(Model):
    name = "none"

    async def complete(self, request: Request, sink: object) -> Response:
        raise NotImplementedError


def names(option: str, given: Iterable[str]) -> set[str]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise ConfigError(f"{option} must be a list of tool names")
    return set(listed)


def chosen(listed: list[Entry], include: set[str] | None, exclude: set[str]) -> list[Entry]:
    by_name = {entry["name"]: entry for entry in listed}
    # A misspelt exclusion would offer the very tool that it was meant to hide.
    if missing := sorted(((include or set()) | exclude) - by_name.keys()):
        raise ConfigError(f"there is no tool {missing[0]!r}; the tools are: {excerpt(', '.join(by_name), 2000)}")
    return [entry for name, entry in by_name.items() if name not in exclude and (include is None or name in include)]


def as_tool(
    entry: Entry, prefix: str, send: Callable[[str, dict[str, Any]], Awaitable[object]], timeout_s: float | None
) -> Tool:
    name = entry["name"]

    async def call(**arguments: Any) -> object:
        return await send(name, arguments)

    try:
        description = entry.get("description") or entry.get("title") or ""
        schema = entry.get("inputSchema", {})
        if isinstance(schema, dict):
            schema = {"type": "object", **schema}
        made = Tool(prefix + name, description, schema, call, timeout_s=timeout_s)
        Agent(_NoModel(), tools=[made])  # An agent checks its tools' schemas.
    except ConfigError as error:
        reason = excerpt(str(error).removeprefix(f"tool {prefix}{name}: "))
        raise ConfigError(f"tool {name!r} cannot be used: {reason}. Leave it out with exclude=[{name!r}]") from None
    return made
