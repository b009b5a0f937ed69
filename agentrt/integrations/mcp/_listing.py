"""A server's whole list of tools, as it was sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client

from agentrt.integrations.mcp._errors import Fault
from agentrt.integrations.mcp._tools import Entry

_MAX_PAGES = 1000
_ORIGINAL = "agentrt/original"


async def list_tools(client: Client) -> list[Entry]:
    entries: list[Entry] = []
    cursor: str | None = None
    seen: set[str] = set()
    while len(seen) < _MAX_PAGES:
        page = await client.list_tools(cursor=cursor)
        entries += [(tool.meta or {})[_ORIGINAL] for tool in page.tools]
        cursor = page.next_cursor
        if cursor is None or (cursor == "" and cursor in seen):  # Some servers end with an empty cursor.
            return entries
        if cursor in seen:
            break
        seen.add(cursor)
    raise Fault(f"its list does not end within {_MAX_PAGES:,} pages")


async def keep_originals(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """SDK middleware. The SDK refuses a whole page for one malformed tool, which then could not be filtered out."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return {**result, "tools": [_stand_in(entry) for entry in result["tools"]]}
    return result


def _stand_in(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    # The SDK needs the properties, to copy those marked `x-mcp-header` into headers.
    schema = entry.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    kept = {k: v for k, v in properties.items() if isinstance(v, dict)} if isinstance(properties, dict) else {}
    return {
        "name": entry.get("name"),
        "inputSchema": {"type": "object", "properties": kept},
        "_meta": {_ORIGINAL: entry},
    }
