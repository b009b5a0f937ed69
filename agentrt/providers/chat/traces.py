"""Hosted calls and searches in a Chat Completions reply, which has no standard form for them."""

from __future__ import annotations

from agentrt.core.hosted import HostedCall, HostedKind
from agentrt.providers.counts import count
from agentrt.providers.history import Json
from agentrt.providers.traces import input_from, object_at, reported_searches

_KINDS: dict[str, HostedKind] = {
    "search": "web_search",
    "web_search": "web_search",
    "browser_search": "web_search",
    "browser.search": "web_search",
    "visit": "web_fetch",
    "browser.open": "web_fetch",
    "browser.find": "web_fetch",
    "python": "code_execution",
    "code_interpreter": "code_execution",
    "mcp": "mcp",
}
_MOST_IMPLIED_CALLS = 1000  # So that an absurd count takes no memory.


def executed_call(tool: Json) -> HostedCall:
    """An entry of Groq's `executed_tools`."""
    kind = _KINDS.get(str(tool.get("name"))) or _KINDS.get(str(tool.get("type")), "other")
    arguments = tool.get("arguments")
    parsed = input_from(arguments)
    if not parsed and isinstance(arguments, str) and arguments.strip("{} "):
        parsed = {"arguments": arguments}  # Code may come bare.
    return HostedCall(kind, parsed)


def implied_calls(usage: Json | None) -> list[HostedCall]:
    """OpenRouter shows its calls only as counts."""
    searches = min(reported_searches(usage) or 0, _MOST_IMPLIED_CALLS)
    executed = min(count(object_at(usage, "server_tool_use_details"), "tool_calls_executed"), _MOST_IMPLIED_CALLS)
    return [HostedCall("web_search")] * searches + [HostedCall("other")] * (executed - searches)


def always_searches(model: str) -> bool:
    """Whether this is one of OpenAI's search models, which bill a search for every reply and do not report it."""
    return "-search-preview" in model or "-search-api" in model
