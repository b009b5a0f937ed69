"""A server's whole list of tools."""

from __future__ import annotations

from mcp import Client

from agentrt.integrations.mcp._errors import Fault
from agentrt.integrations.mcp._tools import Entry

_MAX_PAGES = 1000


async def list_tools(client: Client) -> list[Entry]:
    entries: list[Entry] = []
    cursor: str | None = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        entries += [tool.model_dump(by_alias=True) for tool in page.tools]
        if (cursor := page.next_cursor) is None:
            return entries
    raise Fault(f"its list does not end within {_MAX_PAGES:,} pages")
