"""The methods that SQLiteStore and PostgresStore share."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Self, TypedDict

from agentrt._util import imports
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, flag, integer, number, optional, positive, text
from agentrt.history.conversation import new_id
from agentrt.history.writer import DetachedRun
from agentrt.stores.budget import Period, TenantBudget
from agentrt.stores.cache import StoredCache
from agentrt.stores.conversation import INFO, STATES, ConversationInfo, State, StoredConversation
from agentrt.stores.database import Access, Database, ReadOnly, quoted
from agentrt.stores.keeper import Keeper
from agentrt.stores.runs import StoredRun

_LONGEST_NAME = 256


class StoreOptions(TypedDict, total=False):
    """The keywords that both stores take."""

    lease_s: float
    """Seconds for which a dead process holds its conversations and reservations; 8 by default."""
    event_retention_s: float
    """Seconds for which a detached run's events are kept; 86,400 by default."""
    drain_s: float
    """Seconds for which closing the store waits for runs; 5 by default."""
    create: bool
    """With `False`, opening raises `ConfigError` if there is no store yet, and creates nothing."""
    read_only: bool
    """With `True`, nothing is created, migrated or swept, and every write raises `StoreError`."""


class Store:
    """The base of `SQLiteStore` and `PostgresStore`, which behave alike. Use it as the type of either.

    Open a store with `async with`, once for the life of your service. A failure of its database is a `StoreError`.
    """

    def __init__(
        self,
        database: Database,
        *,
        lease_s: float = 8,
        event_retention_s: float = 86_400,
        drain_s: float = 5,
        create: bool = True,
        read_only: bool = False,
    ) -> None:
        self._drain_s = checked("drain_s", number(0), drain_s)
        lease = checked("lease_s", positive, lease_s)
        retention = checked("event_retention_s", positive, event_retention_s)
        self._access = Access.CREATE if checked("create", flag, create) else Access.EXISTING
        if checked("read_only", flag, read_only):
            self._access = Access.READ_ONLY
            database = ReadOnly(database)
        self._database = database
        self._keeper = Keeper(database, float(lease), float(retention))
        self._is_open = False
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        """Connect, and create or migrate the store. One that is damaged or too new is refused and left untouched."""
        if self._is_open:
            raise StoreError("the store is already open")
        await imports.load("agentrt.history.codec")
        await self._database.open(self._access)
        self._is_open = True
        self._keeper.closing = False
        if self._access is not Access.READ_ONLY:
            self._task = asyncio.create_task(self._keeper.keep(), name="agentrt store")
        return self

    async def __aexit__(self, *_: object) -> None:
        """Runs get `drain_s` to finish. The rest are left interrupted, for any replica to resume."""
        self._is_open = False
        task = self._task
        self._task = None
        try:
            await self._keeper.drain(self._drain_s)
        finally:
            if task is not None:
                task.cancel()
                await asyncio.wait([task])
            await self._database.close()

    def conversation(self, id: str | None = None, *, tenant: str | None = None) -> StoredConversation:  # noqa: A002
        """The tenant's conversation of that id, or of a new id. It is stored once something has been appended.

        Each tenant has its own ids. An id or a tenant has 1 to 256 characters, or this raises `ConfigError`.
        """
        conversation_id = new_id() if id is None else _name("id", id)
        return StoredConversation(self._keeper, conversation_id, _tenant(tenant))

    def run(self, run_id: str, *, tenant: str | None = None) -> DetachedRun:
        """The tenant's run of that id, to follow, cancel or steer from any process. Nothing is looked up yet."""
        return StoredRun(self._keeper, _name("run_id", run_id), _tenant(tenant))

    async def conversations(
        self, *, tenant: str | None = None, state: State | None = None, after: str | None = None, limit: int = 100
    ) -> list[ConversationInfo]:
        """Up to `limit` of one tenant's conversations, or by default of those with no tenant, in a fixed order.

        With `state`, only those in that state. For the next page, pass the last id as `after`.
        """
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
        """A cache of replies for `Agent(cache=...)`, shared by every process on the store.

        An entry with no `ttl_s` lasts 30 days. Deleting a conversation does not remove its replies from the cache.
        """
        return StoredCache(self._database)

    def budget(
        self,
        *,
        usd: float | Callable[[str | None], float | Awaitable[float]] | None = None,
        tokens: int | Callable[[str | None], int | Awaitable[int]] | None = None,
        period: Period = "month",
        name: str = "default",
    ) -> TenantBudget:
        """A meter for `Agent(meters=...)` that caps what each tenant spends in a period, across processes.

        Args:
            usd: The cap in dollars, as a number or a sync or async function of the tenant.
            tokens: The cap in input and output tokens, in the same forms. Give exactly one of `usd` and `tokens`.
            period: `"hour"`, `"day"` or `"month"` in UTC, or a number of seconds.
            name: Budgets with one name, unit and period share their count.
        """
        return TenantBudget(self._keeper, usd, tokens, period, _name("name", name))


def _name(what: str, value: object) -> str:
    name = checked(what, text, value)
    if not 0 < len(name) <= _LONGEST_NAME or len(quoted(name)) > 4 * _LONGEST_NAME:
        raise ConfigError(f"{what} must have 1 to {_LONGEST_NAME} characters, and fewer if they are not ASCII")
    return str(name)


def _tenant(value: object) -> str | None:
    if checked("tenant", optional(text), value) is None:
        return None
    return _name("tenant", value)


def _condition(state: State | None) -> str:
    """The SQL condition for conversations in that state."""
    if state is None:
        return "TRUE"
    if state not in tuple(STATES):  # A tuple, since a wrong value may be unhashable.
        raise ConfigError(f"state must be one of {', '.join(STATES)}, not {state!r}")
    return STATES[state]
