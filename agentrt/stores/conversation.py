"""A conversation in a store."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from attrs import frozen

from agentrt.core.entries import Fork
from agentrt.core.errors import ConfigError, ConversationBusy, StoreError
from agentrt.history.conversation import Conversation, new_id
from agentrt.history.transcript import Transcript
from agentrt.history.writer import DetachedRun, Progress, Writer
from agentrt.stores.database import Row, key_of
from agentrt.stores.keeper import Keeper
from agentrt.stores.runs import StoredRun
from agentrt.stores.writer import StoredWriter

State: TypeAlias = Literal["idle", "live", "waiting", "interrupted"]

STATES = {
    "idle": "state = 'idle'",
    "live": "state <> 'idle' AND lease_until > {now}",
    "waiting": "state <> 'idle' AND state = 'waiting'",  # The first test lets the partial index serve.
    "interrupted": "state <> 'idle' AND state = 'running' AND lease_until <= {now}",
}
INFO = "SELECT id, tenant, state, lease_until > {now}, run_id, updated FROM agentrt_conversations"

_HEAD = (
    "SELECT entries, fence, progress, lease_until > {now}, lease_until > 0 FROM agentrt_conversations WHERE key = :key"
)
_ENTRIES = "SELECT data FROM agentrt_entries WHERE conversation = :key AND position < :count ORDER BY position"
_DELETE = (
    "DELETE FROM agentrt_conversations WHERE key = :key AND lease_until <= {now} RETURNING 1",
    "DELETE FROM agentrt_entries WHERE conversation = :key AND {guarded}",
    "DELETE FROM agentrt_events WHERE conversation = :key AND {guarded}",
)
_LARGEST_INLINE_LOAD = 100_000  # Characters. More is decoded in a thread, so that other runs go on.


@frozen
class ConversationInfo:
    id: str
    tenant: str | None
    state: State
    run_id: str | None
    """Of the newest run."""
    updated: float

    @classmethod
    def of(cls, row: Row) -> ConversationInfo:
        name, tenant, state, leased, run_id, updated = row
        if state == "running":
            state = "live" if leased else "interrupted"
        return cls(json.loads(name), json.loads(tenant), state, run_id or None, updated)


class StoredConversation(Conversation):
    def __init__(self, keeper: Keeper, conversation_id: str, tenant: str | None) -> None:
        self.id, self.tenant = conversation_id, tenant
        self._keeper, self._database, self._key = keeper, keeper.database, key_of(tenant, conversation_id)
        self._last_writer: StoredWriter | None = None

    async def transcript(self) -> Transcript:
        head = await self._database.read(_HEAD, {"key": self._key})
        return await self._load(head[0][0] if head else 0)

    async def info(self) -> ConversationInfo | None:
        """`None` if nothing has been stored under this id."""
        rows = await self._database.read(f"{INFO} WHERE key = :key", {"key": self._key})
        return ConversationInfo.of(rows[0]) if rows else None

    async def delete(self) -> None:
        """Remove the transcript and its runs' events. Raises `ConversationBusy` while a run is live."""
        if not await self._database.write(_DELETE, {"key": self._key}) and await self.info() is not None:
            raise self._busy()

    def to_json(self) -> str:
        raise ConfigError(
            "a stored conversation is read from its store: use `(await conversation.snapshot()).to_json()`"
        )

    async def snapshot(self) -> Conversation:
        """A copy in memory, as it stands now. With a call still open it is a fork, so the call cannot run twice."""
        copy = Conversation(self.id, tenant=self.tenant)
        copy._transcript = await self.transcript()
        if copy._transcript.open_calls:
            copy._transcript._add(Fork(self.id))
        return copy

    def _follower(self) -> Callable[[str], DetachedRun]:
        return lambda run_id: StoredRun(self._keeper, run_id, self.tenant)

    def _busy(self) -> ConversationBusy:
        return ConversationBusy(f"{super()._busy()}; if its process has died, its lease lapses within lease_s")

    def _sibling(self) -> Conversation:
        return StoredConversation(self._keeper, new_id(), self.tenant)

    async def _open(self, tenant: str | None) -> Writer:
        """Only reads. The writer's first commit takes the lease, if nothing has changed since."""
        self._check_tenant(tenant)
        if self._keeper.closing:
            raise StoreError("the store is closed, and takes no new run")
        head = await self._database.read(_HEAD, {"key": self._key})
        count, fence, progress, leased, never_released = head[0] if head else (0, None, "[0, 0, []]", False, False)
        if leased:
            raise self._busy()
        last, self._last_writer = self._last_writer, None
        unchanged = last is not None and last.closed_cleanly and last.fence == fence
        transcript = last.transcript if last and unchanged else await self._load(count)
        try:
            seq, attempts, shown = json.loads(progress)
        except (ValueError, TypeError):
            raise StoreError(f"conversation {self.id!r} is damaged, and was left untouched") from None
        writer = self._last_writer = StoredWriter(self._keeper, self, self._key, transcript, fence)
        writer.progress = Progress(seq, attempts, tuple(shown))
        writer.after_crash = bool(never_released)
        return writer

    async def _load(self, count: int) -> Transcript:
        rows = await self._database.read(_ENTRIES, {"key": self._key, "count": count}) if count else ()
        if sum(len(data) for (data,) in rows) > _LARGEST_INLINE_LOAD:
            return await asyncio.to_thread(self._decode, rows, count)
        return self._decode(rows, count)

    def _decode(self, rows: Sequence[Row], count: int) -> Transcript:
        from agentrt.history.codec import load_entry

        try:
            transcript = Transcript(load_entry(line) for (data,) in rows for line in data.split("\n"))
        except ConfigError as error:
            raise StoreError(f"conversation {self.id!r} is damaged, and was left untouched: {error}") from None
        if len(transcript) != count:
            raise StoreError(f"conversation {self.id!r} is damaged or was just deleted: it lacks entries")
        return transcript
