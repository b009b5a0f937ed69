"""The methods that SQLiteStore and PostgresStore share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from datetime import timedelta
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self, TypedDict

from agentrt._util import imports
from agentrt.core.caching import ResponseCache
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, flag, integer, number, positive
from agentrt.history.conversation import new_id
from agentrt.history.writer import DetachedRun
from agentrt.stores import erasure
from agentrt.stores.budget import Per, Period, TenantBudget
from agentrt.stores.cache import StoredCache
from agentrt.stores.conversation import StoredConversation, stored_run
from agentrt.stores.database import Access, Database
from agentrt.stores.keeper import Keeper
from agentrt.stores.listing import list_conversations, list_tenants
from agentrt.stores.owners import ANY_USER, AnyUser, User, checked_name, checked_user, optional_name
from agentrt.stores.read_only import ReadOnly
from agentrt.stores.rows import ConversationInfo, State

if TYPE_CHECKING:
    from agentrt.stores.memory import Memory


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
        drain = checked("drain_s", number(0), drain_s)
        lease = checked("lease_s", positive, lease_s)
        retention = checked("event_retention_s", positive, event_retention_s)
        self._access = Access.CREATE if checked("create", flag, create) else Access.EXISTING
        if checked("read_only", flag, read_only):
            self._access = Access.READ_ONLY
            database = ReadOnly(database)
        self._database = database
        self._keeper = Keeper(database, float(lease), float(retention), drain)
        self._is_open = False
        self._has_memory = False

    async def __aenter__(self) -> Self:
        """Connect, and create or migrate the store. One that is damaged or too new is refused and left untouched."""
        if self._is_open:
            raise StoreError("the store is already open")
        await imports.load("agentrt.history.codec")
        await self._database.open(self._access)
        self._is_open = True
        self._keeper.start(writes=self._access is not Access.READ_ONLY)
        return self

    async def __aexit__(self, *_: object) -> None:
        """Runs get `drain_s` to finish. The rest are left interrupted, for any replica to resume."""
        if self._is_open:
            self._database.check_usable()
        self._is_open = False
        try:
            await self._keeper.stop()
        finally:
            await self._database.close()

    def conversation(
        self,
        id: str | None = None,  # noqa: A002
        *,
        tenant: str | None = None,
        user: User = None,
        metadata: Mapping[str, Any] | None = None,
        recover: bool = True,
    ) -> StoredConversation:
        """A handle on a conversation. Nothing is looked up yet, and it is stored once something is appended or sent.

        Args:
            id: Each tenant has its own ids. By default a new one. An id, a tenant or a user has 1 to 256 characters.
            tenant: Whose conversation it is.
            user: The one user for whom it opens. Any use of the handle raises `WrongUser` if the stored conversation
                has another user, or none. Workers and operators pass `ANY_USER`.
            metadata: A JSON object of up to 16,384 characters, which a new conversation starts with.
            recover: With `False`, no `Worker` resumes a run that was started or resumed through this handle.
        """
        return StoredConversation(
            self._keeper,
            new_id() if id is None else checked_name("id", id),
            optional_name("tenant", tenant),
            checked_user(user),
            metadata,
            recover=checked("recover", flag, recover),
        )

    def run(self, run_id: str, *, tenant: str | None = None, user: User = None) -> DetachedRun:
        """The run, or the sent message, of that id, to follow, cancel or steer from any process.

        Nothing is looked up yet. `tenant` and `user` must be its conversation's.
        """
        return stored_run(
            self._keeper, checked_name("run_id", run_id), optional_name("tenant", tenant), checked_user(user)
        )

    async def conversations(
        self,
        *,
        tenant: str | None = None,
        user: User = None,
        state: State | None = None,
        after: str | ConversationInfo | None = None,
        limit: int = 100,
    ) -> list[ConversationInfo]:
        """Up to `limit` of one tenant's conversations, or by default of those with no tenant.

        Args:
            tenant: Whose they are.
            user: Gives this user's, newest first. By default those that have no user, and with `ANY_USER` all, both in
                a fixed order.
            state: Gives only those in this state.
            after: For the next page, the last one of this page, or its id.
            limit: The most to give.
        """
        limit = checked("limit", integer(1), limit)
        return await list_conversations(
            self._database, optional_name("tenant", tenant), checked_user(user), state, after, limit
        )

    async def tenants(self, *, state: State | None = None) -> list[str | None]:
        """The tenants that have a conversation in that state. It is for operators."""
        return await list_tenants(self._database, state)

    async def erase(self, *, tenant: str | EllipsisType | None = ..., user: str | AnyUser | EllipsisType = ...) -> int:
        """Remove all that the store holds of a user or, with `user` left out, of a whole tenant.

        That is every conversation, with its events and queued messages, every cached reply and every note in
        `memory()`. A run that is live fails, and stores nothing more. What budgets have counted stays. Gives the number
        of conversations removed.

        Raises:
            ConfigError: `user` is `None`, or neither a tenant nor a user is named, or `tenant` is left out and the user
                has conversations or notes under one.
        """
        if isinstance(tenant, EllipsisType):
            if isinstance(user, str):
                await erasure.check_has_no_tenant(self._database, user)
            tenant = None
        tenant = optional_name("tenant", tenant)
        if user is None:
            raise ConfigError("erase got user=None: name a user, or leave user= out to erase the whole tenant")
        if isinstance(user, EllipsisType):
            if tenant is None:
                raise ConfigError("erase needs a tenant or a user; for all that has no tenant, pass user=ANY_USER")
            user = ANY_USER
        whom = user if user is ANY_USER else checked_name("user", user)
        return await erasure.erase(self._database, tenant, whom, has_memory=self._has_memory)

    async def prune(self, *, idle_for: timedelta | float) -> int:
        """Delete every tenant's conversations that nobody has written to for so long, and give their number.

        `idle_for` is a `timedelta` or seconds. A conversation stays if it has a queued message, or a run that is live,
        interrupted or waiting for an approval. Notes in `memory()` stay.
        """
        seconds = idle_for.total_seconds() if isinstance(idle_for, timedelta) else idle_for
        return await erasure.prune(self._database, checked("idle_for", number(0), seconds))

    def cache(self) -> ResponseCache:
        """A cache of replies for `Agent(cache=...)`, shared by every process on the store.

        An entry with no `ttl_s` lasts 30 days, or until its conversation is deleted.
        """
        return StoredCache(self._database)

    def memory(self) -> Memory:
        """A toolset for `Agent(tools=...)` that keeps, searches and forgets notes across a user's conversations.

        A run that has no user is a `ConfigError`. The same object lists and removes a user's notes for you.
        """
        from agentrt.stores.memory import Memory

        self._has_memory = True
        return Memory(self._database)

    def budget(
        self,
        *,
        usd: float | Callable[..., float | Awaitable[float]] | None = None,
        tokens: int | Callable[..., int | Awaitable[int]] | None = None,
        period: Period = "month",
        per: Per = "tenant",
        name: str = "default",
    ) -> TenantBudget:
        """A meter for `Agent(meters=...)` that caps what each tenant or user spends in a period, across processes.

        Args:
            usd: The cap in dollars: a number, or a sync or async `fn(tenant)`, which per user is `fn(tenant, user)`.
            tokens: The cap in input and output tokens, in the same forms. Give exactly one of `usd` and `tokens`.
            period: `"hour"`, `"day"` or `"month"` in UTC, a number of seconds, or `"total"`, which never starts again.
            per: `"tenant"`, or `"user"` for a count for each user of each tenant.
            name: Budgets with one name, unit, period and `per` share their count.
        """
        return TenantBudget(self._keeper, usd, tokens, period, per, checked_name("name", name))
