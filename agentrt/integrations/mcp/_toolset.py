"""The tools of one `MCPClient.toolset(...)`. A tool is built again only when what the model sees of it changes."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable

from attrs import frozen

from agentrt import RunContext, Tool
from agentrt._util import log
from agentrt.integrations.mcp._errors import MCPServerError
from agentrt.integrations.mcp._tools import Entry, Selection, description_of, runs_only_as_task


@frozen
class _Built:
    declaration: str
    """The entry's description and schema. As JSON text, since Python holds `1` and `True` to be equal."""
    tool: Tool | None
    """`None` if the entry cannot be used. It is remembered, so that it is reported once."""


class ServerTools:
    """The function of a `Toolset` that follows a server's list."""

    def __init__(
        self,
        label: str,
        selection: Selection,
        current_list: Callable[[bool], Awaitable[list[Entry]]],
        build: Callable[[Entry], Tool | None],
    ) -> None:
        """`current_list(True)` asks the server, even if its last list still counts as current."""
        self._label = label
        self._selection = selection
        self._current_list = current_list
        self._build = build
        self._listed: list[Entry] | None = None
        """The list that `_built` is made from, or `None` before the first."""
        self._built: dict[str, _Built] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()

    async def __call__(self, ctx: RunContext) -> list[Tool]:
        # Calls are open here only on `resume`. An approval must be checked against the tool as it is now.
        must_ask = bool(ctx.transcript.open_calls)
        try:
            listed = await self._current_list(must_ask)
        except MCPServerError as error:  # A closed client raises ConfigError, and must offer nothing.
            if self._listed is None:
                raise
            log.warn("mcp_listing_failed", error, server=self._label)
        else:
            async with self._lock_of_this_loop():
                if listed is not self._listed:
                    await self._update(listed)
        return [built.tool for built in self._built.values() if built.tool is not None]

    def _lock_of_this_loop(self) -> asyncio.Lock:
        """A client may be opened again in another event loop, and a lock serves only one."""
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop = loop
            self._lock = asyncio.Lock()
        return self._lock

    async def _update(self, listed: list[Entry]) -> None:
        if self._listed is None:
            self._selection.check_names(listed, self._label)
        chosen = self._selection.chosen(listed)
        # Known tools keep their places and new ones go last, which spares the provider's prompt cache.
        built = {name: known for name, known in self._built.items() if name in chosen}
        changed = [entry for entry in chosen.values() if not self._is_built(entry)]
        if changed:
            built |= await asyncio.to_thread(self._build_all, changed)  # Many schemas would stall every other run.
        self._built = built
        self._listed = listed

    def _is_built(self, entry: Entry) -> bool:
        known = self._built.get(entry["name"])
        return known is not None and known.declaration == _declaration(entry)

    def _build_all(self, entries: list[Entry]) -> dict[str, _Built]:
        return {entry["name"]: _Built(_declaration(entry), self._build(entry)) for entry in entries}


def _declaration(entry: Entry) -> str:
    return json.dumps([description_of(entry), entry.get("inputSchema"), runs_only_as_task(entry)], sort_keys=True)
