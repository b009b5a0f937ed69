"""Hosted calls, searches and citations in a Messages reply."""

from __future__ import annotations

from collections.abc import Iterator

from agentrt.core.hosted import HostedCall, HostedKind
from agentrt.providers.target import Json
from agentrt.providers.traces import Mark, Span, first_text, input_from, object_at, objects_in

_KINDS: dict[str, HostedKind] = {
    "web_search": "web_search",
    "web_fetch": "web_fetch",
    "code_execution": "code_execution",
    "bash_code_execution": "code_execution",
    "text_editor_code_execution": "code_execution",
    "tool_search_tool_regex": "tool_search",
    "tool_search_tool_bm25": "tool_search",
}


def hosted_calls(blocks: list[Json]) -> Iterator[HostedCall]:
    """The calls among a reply's hosted blocks."""
    for block in blocks:
        arguments = input_from(block.get("input"))
        if block["type"] == "mcp_tool_use":
            yield HostedCall("mcp", {key: block[key] for key in ("server_name", "name", "input") if key in block})
        elif block["type"].endswith("_tool_use"):
            yield HostedCall(_KINDS.get(str(block.get("name")), "other"), arguments)


def searches_seen(blocks: list[Json], *, is_whole: bool) -> int:
    """The searches that gave a result, since one that fails is free.

    In a whole reply, a search with no result is billed with the next. In a broken one it has probably run.
    """
    results = [block for block in blocks if block["type"] == "web_search_tool_result"]
    searches = sum("error_code" not in object_at(result, "content") for result in results)
    if is_whole:
        return searches
    with_result = {str(result.get("tool_use_id")) for result in results}
    calls = [block for block in blocks if block["type"] == "server_tool_use" and block.get("name") == "web_search"]
    return searches + sum(str(call.get("id")) not in with_result for call in calls)


def marks(block: Json, span: Span) -> Iterator[Mark]:
    """A text block's citations, each of which covers the whole block."""
    for citation in objects_in(block.get("citations")):
        yield Mark(first_text(citation, "url"), first_text(citation, "title", "document_title"), span)
