"""Decisions on pending calls that wait in the store for the process that will resume the run."""

from __future__ import annotations

from collections.abc import Iterable

from agentrt.core.approvals import ApprovalDecision
from agentrt.core.errors import ConfigError, StoreError
from agentrt.history.codec import dump_entry, load_entry
from agentrt.history.conversation import new_id
from agentrt.stores.conversation import StoredConversation
from agentrt.stores.database import quoted
from agentrt.stores.rows import TOUCH

_PUT = (TOUCH, "INSERT INTO agentrt_decisions SELECT :key, :id, :data WHERE {guarded} ON CONFLICT DO NOTHING")
_GET = "SELECT data FROM agentrt_decisions WHERE conversation = :key AND id = :id"
_DROP_ALL = "DELETE FROM agentrt_decisions WHERE conversation = :key"
_DROP = f"{_DROP_ALL} AND id = :id"


class StoredDecisions:
    """One conversation's decisions that no run has recorded yet.

    Each `put` has a ticket of its own, so a second answer to a call can never replace the one that was accepted.
    """

    def __init__(self, conversation: StoredConversation) -> None:
        self._id = conversation.id
        self._database = conversation._database
        self._key = conversation._key

    async def put(self, decisions: Iterable[ApprovalDecision]) -> str:
        """Store the decisions, and give their ticket. Raises `ConfigError` if the conversation is not stored."""
        ticket = new_id()
        data = "\n".join(map(dump_entry, decisions))
        if not await self._database.write(_PUT, {"key": self._key, "id": quoted(ticket), "data": data}):
            raise ConfigError(f"conversation {self._id!r} is not in the store, so it has no pending call")
        return ticket

    async def get(self, ticket: str) -> list[ApprovalDecision]:
        """The decisions of that ticket, or none if they have been dropped."""
        rows = await self._database.read(_GET, {"key": self._key, "id": quoted(ticket)})
        try:
            entries = [load_entry(line) for (data,) in rows for line in data.split("\n")]
        except ConfigError as error:
            raise StoreError(f"the decisions for conversation {self._id!r} are damaged: {error}") from None
        return [entry for entry in entries if isinstance(entry, ApprovalDecision)]

    async def drop(self, ticket: str) -> None:
        """Remove the decisions of that ticket."""
        await self._database.write((_DROP,), {"key": self._key, "id": quoted(ticket)})

    async def drop_all(self) -> None:
        """Remove those of every ticket."""
        await self._database.write((_DROP_ALL,), {"key": self._key})
