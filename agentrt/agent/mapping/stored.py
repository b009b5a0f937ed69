"""Where a store keeps a job: a conversation for each item, and what the job has spent."""

from __future__ import annotations

import asyncio

from agentrt.context.meters import Claim
from agentrt.core.entries import Spend
from agentrt.core.errors import ConfigError, StoreError
from agentrt.core.fields import checked, instance
from agentrt.core.messages import UserMessage
from agentrt.middleware.cache.key import message_digest
from agentrt.runtime.blueprint import Blueprint
from agentrt.stores.conversation import StoredConversation
from agentrt.stores.database import key_of
from agentrt.stores.store import Store
from agentrt.stores.tally import StoredTally


def name_of(blueprint: Blueprint, deps: object) -> str:
    """The name of a job that was given none. Ceilings are left out, so that one can be raised and the job go on."""
    if deps is not None or blueprint.instructions is not None:
        raise ConfigError(
            "a stored job that has deps= or an instructions function needs a name, since the store cannot tell "
            'whether those have changed: pass job="a name", and another name when the answers should differ'
        )
    config = blueprint.config
    form = blueprint.response_format
    return key_of(
        None,
        blueprint.name,
        blueprint.model.host,
        blueprint.model.name,
        blueprint.system_prompt,
        sorted(tool.name for tool in blueprint.known_tools),
        sorted(tool.kind for tool in blueprint.hosted_tools),
        None if form is None else [form.kind, form.schema],
        None if config.effort is None else config.effort.value,
        config.thinking,
    )


class StoredJob:
    """One tenant's and user's job of that name."""

    def __init__(self, store: object, name: str, tenant: str | None, user: str | None) -> None:
        self._store: Store = checked("store", instance(Store, "a SQLiteStore or a PostgresStore"), store)
        self._key = key_of(tenant, "map", user, name)
        self._tenant = tenant
        self._user = user

    def conversation(self, key: str, prompt: UserMessage) -> StoredConversation:
        """The item's conversation. The prompt is part of its id, so an item that has changed gets no stale answer.

        No `Worker` resumes it, since a worker's agent is another.
        """
        digest = key_of(None, self._key, key, message_digest(prompt).hex())
        return self._store.conversation(f"map-{digest}", tenant=self._tenant, user=self._user, recover=False)

    async def tally(self) -> StoredTally:
        """What the job has spent."""
        tally = StoredTally(self._store._database, self._key)
        await tally.load()
        return tally

    async def count(self) -> JobCount:
        """The meter for this job when it has no cap."""
        return JobCount(await self.tally())


class JobCount:
    """Adds up what a job spends while it has no cap, so that a later cap knows.

    Costs share writes, and an item waits for its own only once its run has ended. Waiting after each attempt would
    halve the job's speed.
    """

    def __init__(self, tally: StoredTally) -> None:
        self._tally = tally
        self._unsent_usd = 0.0
        self._has_failed = False
        self._newest_write: asyncio.Task[None] | None = None

    async def reserve(self, claim: Claim) -> None:
        """Every attempt may be sent."""

    async def settle(self, claim: Claim, spend: Spend | None) -> None:
        if spend is None or not spend.cost_usd:
            return
        if not self._unsent_usd:  # Otherwise a write is about to begin, and will take this cost too.
            self._newest_write = asyncio.create_task(self._write(), name="agentrt map count")
        self._unsent_usd += spend.cost_usd

    async def wait_until_stored(self) -> None:
        """Wait until every cost so far is stored. Raises `StoreError` if it cannot be."""
        if self._newest_write is not None:
            await asyncio.shield(self._newest_write)
        if self._has_failed:
            await self._tally.add(0)
            self._has_failed = False

    async def _write(self) -> None:
        usd = self._unsent_usd
        self._unsent_usd = 0
        try:
            await self._tally.add(usd)
        except StoreError:  # The tally keeps the amount for its next write.
            self._has_failed = True
