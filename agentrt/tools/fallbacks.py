"""A hosted tool's fallback function, which gets that tool's restrictions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from attrs import evolve

from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Hosted
from agentrt.core.tool import Tool
from agentrt.tools.binding import as_tool
from agentrt.tools.function import ToolOptions, tool
from agentrt.tools.signature import parameters_of


def with_checked_fallback(hosted: Hosted, make_tool: Callable[[Any], Tool] = as_tool) -> Hosted:
    """The hosted tool with its fallback as a `Tool`. Raises `ConfigError` if that would drop a restriction."""
    if hosted.fallback is None:
        return hosted
    fallback = make_tool(hosted.fallback)
    restrictions = hosted.restrictions
    if restrictions and not (isinstance(fallback.fn, functools.partial) and restrictions == fallback.fn.keywords):
        fallback = as_tool(_restricted(fallback, restrictions))
    return evolve(hosted, fallback=fallback)


def _restricted(fallback: Tool, restrictions: dict[str, list[str]]) -> Tool:
    """The tool with these arguments filled in, and hidden from the model."""
    takes = {parameter.name for parameter in parameters_of(fallback.fn)} if fallback.hints is not None else set()
    if missing := restrictions.keys() - takes:
        name = min(missing)
        raise ConfigError(
            f"the fallback {fallback.name} has no parameter {name}, so it would drop that restriction: "
            f"give its function `{name}: list[str]`, and keep to it"
        )
    options = {name: getattr(fallback, name) for name in ToolOptions.__annotations__}
    restricted: Tool = tool(functools.partial(fallback.fn, **restrictions), **options)
    return restricted
