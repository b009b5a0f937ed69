"""A server's resources as three tools. The SDK is imported only when one is called."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from agentrt.integrations.mcp._tools import Entry

if TYPE_CHECKING:
    from mcp import Client

Read: TypeAlias = Callable[["Client", dict[str, Any]], Awaitable[object]]
"""Asks a server for something, given a call's arguments, and gives what the tool returns."""

_PAGE = {
    "properties": {"cursor": {"type": "string", "description": "The nextCursor of the previous page, if any."}},
    "additionalProperties": False,
}
_URI = {"properties": {"uri": {"type": "string"}}, "required": ["uri"], "additionalProperties": False}
_FOR_MODELS = {"__all__": {"uri", "uri_template", "name", "title", "description", "mime_type", "size"}}
"""The fields of a listed resource that a model can use. An icon, for one, may be a large data URL."""

ENTRIES: list[Entry] = [
    {
        "name": "list_resources",
        "description": "List one page of the resources that this server offers, such as files and records.",
        "inputSchema": _PAGE,
    },
    {
        "name": "list_resource_templates",
        "description": "List one page of this server's URI templates. Fill one in to get the URI of a resource.",
        "inputSchema": _PAGE,
    },
    {"name": "read_resource", "description": "Read one of this server's resources by its URI.", "inputSchema": _URI},
]
"""The tools, in the form in which a server would list them."""


async def _list_resources(client: Client, arguments: dict[str, Any]) -> object:
    page = await client.list_resources(cursor=arguments.get("cursor") or None)
    return _page_text(page, "resources")


async def _list_templates(client: Client, arguments: dict[str, Any]) -> object:
    page = await client.list_resource_templates(cursor=arguments.get("cursor") or None)
    return _page_text(page, "resource_templates")


async def _read_resource(client: Client, arguments: dict[str, Any]) -> object:
    from agentrt.integrations.mcp._results import resource_returned

    return resource_returned(await client.read_resource(arguments["uri"]))


def _page_text(page: Any, field: str) -> str:
    wanted = {field: _FOR_MODELS, "next_cursor": True}
    text: str = page.model_dump_json(include=wanted, by_alias=True, exclude_none=True)
    return text


READS: dict[str, Read] = {
    "list_resources": _list_resources,
    "list_resource_templates": _list_templates,
    "read_resource": _read_resource,
}
"""What each of the tools does, by its name."""
