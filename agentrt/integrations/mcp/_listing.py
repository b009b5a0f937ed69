"""A server's list of tools: every page of it, with each entry as it was sent."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import frozen
from mcp import Client

from agentrt._util import log
from agentrt.integrations.mcp._errors import Fault
from agentrt.integrations.mcp._schemas import mended
from agentrt.integrations.mcp._tools import Entry

_MAX_PAGES = 1000
_LONGEST_TTL_MS = 2**53  # A larger integer may not fit a float.
_ORIGINAL = "agentrt/original"


@frozen
class Listing:
    """What a server answered when it was asked for its tools."""

    entries: list[Entry]
    ttl_s: float
    """How long the server lets a client keep the list: the least that any page allows, and 0 if it does not say."""


async def list_tools(client: Client) -> Listing:
    """Read every page. Raises `Fault` if the pages never end."""
    entries: list[Entry] = []
    ttl_ms = _LONGEST_TTL_MS
    cursor: str | None = None
    seen: set[str] = set()
    while len(seen) < _MAX_PAGES:
        page = await client.list_tools(cursor=cursor)
        entries += [(tool.meta or {})[_ORIGINAL] for tool in page.tools]
        ttl_ms = min(ttl_ms, page.ttl_ms)
        cursor = page.next_cursor
        if cursor is None or (cursor == "" and cursor in seen):  # Some servers end with an empty cursor.
            return Listing(entries, ttl_ms / 1000)
        if cursor in seen:
            break
        seen.add(cursor)
    raise Fault(f"its list does not end within {_MAX_PAGES:,} pages")


async def keep_originals(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """SDK middleware that hides each entry inside a valid one.

    Otherwise the SDK refuses a page for one malformed tool, which then could not be filtered out.
    """
    result = await call_next(message)
    if message.method != "tools/list":
        return result
    page = {field: value for field, value in result.items() if value is not None}
    if "tools" in result and result["tools"] is None:  # Go writes an empty list as null.
        page["tools"] = []
    if isinstance(page.get("tools"), list):
        named = [entry for entry in page["tools"] if _has_name(entry)]
        if len(named) < len(page["tools"]):
            log.warn("mcp_tool_skipped", reason="it has no name")
        page["tools"] = [_stand_in(entry) for entry in named]
    return page


def _has_name(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("name"), str) and bool(entry["name"].strip())


def _stand_in(entry: Entry) -> Entry:
    # The SDK needs the properties only to copy those marked `x-mcp-header` into headers.
    schema = None
    if "x-mcp-header" in json.dumps(entry.get("inputSchema")):
        schema = mended(entry["inputSchema"])
    properties = schema.get("properties") if isinstance(schema, dict) else None
    kept = {}
    if isinstance(properties, dict):
        kept = {name: value for name, value in properties.items() if isinstance(value, dict)}
    return {
        "name": entry["name"],
        "inputSchema": {"type": "object", "properties": kept},
        "_meta": {_ORIGINAL: entry},
    }
