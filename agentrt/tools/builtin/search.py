"""`defer`, and the two tools that a model is sent in place of the deferred ones. Imported on first use."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable
from typing import Any

from attrs import evolve

from agentrt._util import digits
from agentrt.context.tool import ToolContext
from agentrt.context.tool_provider import ToolProvider
from agentrt.core.messages import ToolCall
from agentrt.core.tool import Needs, Tool, ToolError
from agentrt.tools.found import declaration, note_for
from agentrt.tools.function import tool
from agentrt.tools.toolset import Deferred, ToolLike, Toolset
from agentrt.tools.window import known_window

_MOST_RESULTS = 5
_MOST_CHARACTERS = 20_000
"""The size of the declarations that one search gives. The best match is given whatever its size."""


def defer(tools: Iterable[ToolLike[Needs] | Toolset[Needs]] | Toolset[Needs] | ToolProvider) -> Toolset[Needs]:
    """Keep these tools and toolsets out of the prompt until the model finds them with `search_tools`.

    ```python
    from agentrt.tools import defer

    agent = Agent(model, tools=[look_up, defer([refund, cancel_order])])
    ```

    A found tool's calls are validated, approved, limited and reported under its own name. All of an agent's deferred
    tools share one search. Raises `ConfigError` for a hosted tool, or for two tools with one name.
    """
    return Deferred([tools] if isinstance(tools, Toolset | ToolProvider) else tools, (search_tools, call_tool))


@tool(idempotent=True)
async def search_tools(ctx: ToolContext, query: str) -> str:
    """Find more tools, by keywords for the task. Search before you say that you cannot do something."""
    run: Any = ctx.run  # The toolbox belongs to the runtime, which this package cannot import.
    deferred: dict[str, Tool] = run.toolbox.deferred
    room = _MOST_CHARACTERS
    if (window := known_window(ctx.run)) is not None:
        room = min(room, window // 4)  # At four characters a token, the four notes that stay fill a quarter of it.
    matches = await asyncio.to_thread(_best, deferred, query, room)  # The first search builds the index.
    if not matches:
        return "No tool matches. Try other keywords."
    if (note := note_for(matches, ctx.run.transcript)) is not None:
        await ctx.run.append(note)
    return f"Found, best first: {', '.join(match.name for match in matches)}"


def _best(deferred: dict[str, Tool], query: str, room: int) -> list[Tool]:
    from agentrt.tools.ranking import best_names

    matches: list[Tool] = []
    size = 0
    for name in best_names(deferred.values(), query, _MOST_RESULTS):
        length = len(declaration(deferred[name]))
        if not matches or size + length <= room:
            matches.append(deferred[name])
            size += length
    return matches


# The arguments are text because a strict schema cannot describe an object with unknown properties.
@tool(idempotent=True)
async def call_tool(name: str, arguments: str) -> str:
    """Call a tool that search_tools found. arguments is a JSON object, as text."""
    # A well-formed call has become that of the tool which it names, and never gets here.
    raise ToolError("Nothing ran. Give call_tool just a found tool's name, and its arguments as JSON text.")


def under_own_name(call: ToolCall, found: Collection[str]) -> ToolCall:
    """A call through `call_tool` as one of the tool that it names.

    A direct call of a found tool is marked in the same way, so that a host is sent only calls of listed tools.
    """
    if call.via is not None:
        return call
    if call.name in found:
        return evolve(call, via=call_tool.name)
    name = call.arguments.get("name")
    if call.name != call_tool.name or not isinstance(name, str) or call.arguments.keys() - {"name", "arguments"}:
        return call
    written = digits.joined(call.arguments, call.digits).get("arguments")
    if not isinstance(written, str):  # Models often give the object itself.
        written = digits.dumps_written(written).decode()
    return evolve(ToolCall.parse(call.id, name, written), via=call_tool.name)
