"""`agentrt show`."""

from __future__ import annotations

from collections.abc import AsyncIterator

from rich.console import Group, RenderableType
from rich.table import Column, Table

from agentrt import ConfigError
from agentrt.cli.database import store_at
from agentrt.cli.text import one_line, when
from agentrt.cli.timeline import Timeline
from agentrt.stores import ANY_USER, ConversationInfo, Store


async def show(address: str, conversation: str | None, tenant: str | None, *, full: bool) -> RenderableType:
    """The list of the store's conversations, or the timeline of one. With no `tenant`, all tenants are searched."""
    async with store_at(address, read_only=True) as store:
        tenants: list[str | None] = await store.tenants() if tenant is None else [tenant]
        if conversation is None:
            return _listing([info for owner in tenants async for info in _conversations(store, owner)])
        info = await _find(store, conversation, tenants)
        entries = await store.conversation(info.id, tenant=info.tenant, user=ANY_USER).transcript()
    owner = "" if info.tenant is None else f" of {info.tenant}"
    if info.user is not None:
        owner += f" for {info.user}"
    return Group(one_line(f"conversation {info.id}{owner}: {info.state}"), Timeline(entries, full=full).drawing())


async def _conversations(store: Store, tenant: str | None) -> AsyncIterator[ConversationInfo]:
    after = None
    while page := await store.conversations(tenant=tenant, user=ANY_USER, after=after, limit=1000):
        for info in page:
            yield info
        after = page[-1].id


async def _find(store: Store, conversation: str, tenants: list[str | None]) -> ConversationInfo:
    found = []
    for tenant in tenants:
        info = await store.conversation(conversation, tenant=tenant, user=ANY_USER).info()
        if info is None:
            continue
        if info.tenant is None:
            return info  # It wins, since no option could choose the one with no tenant.
        found.append(info)
    if not found:
        raise ConfigError(f"there is no conversation {conversation!r}; leave the id out to list them")
    if len(found) > 1:
        raise ConfigError(f"{len(found)} tenants have a conversation {conversation!r}; choose one with --tenant")
    return found[0]


def _listing(found: list[ConversationInfo]) -> RenderableType:
    if not found:
        return "There are no conversations."
    columns = (Column(name, overflow="fold") for name in ("id", "tenant", "state", "updated"))
    table = Table(*columns, box=None, pad_edge=False)
    for info in sorted(found, key=lambda info: info.updated):
        table.add_row(one_line(info.id), one_line(info.tenant or "-"), one_line(info.state), when(info.updated))
    return table
