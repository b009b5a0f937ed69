"""What both stores are."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Self, TypedDict

from agentrt._util import imports
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, integer, number, optional, positive, text
from agentrt.history.conversation import new_id
from agentrt.history.writer import DetachedRun
from agentrt.stores.budget import Period, TenantBudget
from agentrt.stores.cache import StoredCache
from agentrt.stores.conversation import INFO, STATES, ConversationInfo, State, StoredConversation
from agentrt.stores.database import Database, quoted
from agentrt.stores.keeper import Keeper
from agentrt.stores.runs import StoredRun

_LONGEST_NAME = 256


class StoreOptions(TypedDict, total=False):
    lease_s: float
    event_retention_s: float
    drain_s: float


class Store:
    def __init__(
        self, database: Database, *, lease_s: float = 8, event_retention_s: float = 86_400, drain_s: float = 5
    ) -> None:
        self._database, self._drain_s = database, checked("drain_s", number(0), drain_s)
        lease = checked("lease_s", positive, lease_s)
        retention = checked("event_retention_s", positive, event_retention_s)
        self._keeper = Keeper(database, float(lease), float(retention))
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._task is not None:
            raise StoreError("the store is already open")
        await imports.load("agentrt.history.codec")
        await self._database.open()
        self._keeper.closing = False
        self._task = asyncio.create_task(self._keeper.keep(), name="agentrt store")
        return self

    async def __aexit__(self, *_: object) -> None:
        """Runs get `drain_s` to finish. The rest are left interrupted, for any replica to resume."""
        task, self._task = self._task, None
        try:
            await self._keeper.drain(self._drain_s)
        finally:
            if task is not None:
                task.cancel()
                await asyncio.wait([task])
            await self._database.close()

    def conversation(self, id: str | None = None, *, tenant: str | None = None) -> StoredConversation:  # noqa: A002
        """A handle on the tenant's conversation of that id, which exists once something has been appended."""
        return StoredConversation(self._keeper, new_id() if id is None else _name("id", id), _tenant(tenant))

    def run(self, run_id: str, *, tenant: str | None = None) -> DetachedRun:
        return StoredRun(self._keeper, _name("run_id", run_id), _tenant(tenant))

    async def conversations(
        self, *, tenant: str | None = None, state: State | None = None, after: str | None = None, limit: int = 100
    ) -> list[ConversationInfo]:
        """One tenant's conversations, in a fixed order. For the next page, pass the last id as `after`."""
        rows = await self._database.read(
            f"{INFO} WHERE tenant = :tenant AND id > :after AND {_condition(state)} ORDER BY id LIMIT :limit",
            {
                "tenant": quoted(_tenant(tenant)),
                "after": "" if after is None else quoted(_name("after", after)),
                "limit": checked("limit", integer(1), limit),
            },
        )
        return [ConversationInfo.of(row) for row in rows]

    async def tenants(self, *, state: State | None = None) -> list[str | None]:
        """The tenants that have a conversation in that state. It is for operators, such as a job that resumes runs."""
        rows = await self._database.read(
            f"SELECT DISTINCT tenant FROM agentrt_conversations WHERE {_condition(state)}", {}
        )
        return [json.loads(tenant) for (tenant,) in sorted(map(tuple, rows))]

    def cache(self) -> ResponseCache:
        return StoredCache(self._database)

    def budget(
        self,
        *,
        usd: float | Callable[[str | None], float | Awaitable[float]] | None = None,
        tokens: int | Callable[[str | None], int | Awaitable[int]] | None = None,
        period: Period = "month",
        name: str = "default",
    ) -> TenantBudget:
        """A meter for `Agent(meters=...)`: a cap for each tenant, as a number or a function of the tenant."""
        return TenantBudget(self._keeper, usd, tokens, period, _name("name", name))


def _name(what: str, value: object) -> str:
    if not 0 < len(name := checked(what, text, value)) <= _LONGEST_NAME or len(quoted(name)) > 4 * _LONGEST_NAME:
        raise ConfigError(f"{what} must have 1 to {_LONGEST_NAME} characters, and fewer if they are not ASCII")
    return str(name)


def _tenant(value: object) -> str | None:
    return None if checked("tenant", optional(text), value) is None else _name("tenant", value)


def _condition(state: State | None) -> str:
    if state is not None and state not in tuple(STATES):
        raise ConfigError(f"state must be one of {', '.join(STATES)}, not {state!r}")
    return "TRUE" if state is None else STATES[state]
