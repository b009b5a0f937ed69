"""A conversation in a store."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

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
"""What a stored conversation is doing. `ConversationInfo.state` gives the meanings."""

STATES = {
    "idle": "state = 'idle'",
    "live": "state <> 'idle' AND lease_until > {now}",
    "waiting": "state <> 'idle' AND state = 'waiting'",  # The first test lets the partial index serve.
    "interrupted": "state <> 'idle' AND state = 'running' AND lease_until <= {now}",
}
"""The SQL condition for each state."""
INFO = "SELECT id, tenant, state, lease_until > {now}, run_id, updated FROM agentrt_conversations"
"""The query whose rows `ConversationInfo.of` reads."""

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


class _Head(NamedTuple):
    """A row of `_HEAD`. The defaults are those of a conversation that is not stored yet."""

    entries: int = 0
    fence: str | None = None
    progress: str = "[0, 0, []]"
    is_leased: bool = False
    was_never_released: bool = False


@frozen
class ConversationInfo:
    """A stored conversation in brief, as `Store.conversations` and `StoredConversation.info` give it."""

    id: str
    """What `Store.conversation` takes. It is unique within its tenant."""
    tenant: str | None
    """Whose it is, or `None` if it has no tenant."""
    state: State
    """`"live"` while a process runs it, `"waiting"` for an approval, `"interrupted"` if its process left the run
    unfinished, and otherwise `"idle"`."""
    run_id: str | None
    """The id of its newest run, or `None` if it has had none."""
    updated: float
    """When it was last written to, in seconds since the epoch."""

    @classmethod
    def of(cls, row: Row) -> ConversationInfo:
        """Read a row of the store's own query. Applications have no need of it."""
        name, tenant, state, leased, run_id, updated = row
        if state == "running":
            state = "live" if leased else "interrupted"
        return cls(json.loads(name), json.loads(tenant), state, run_id or None, updated)


class _KeptElsewhere(Conversation):
    """A conversation whose entries are in a store. Its copies and pickles have only its id and tenant.

    The store's address may hold a password, and a copy that wrote to the store would change the original.
    """

    def __copy__(self) -> Conversation:
        return _without_store(self.id, self.tenant)

    def __deepcopy__(self, memo: dict[int, Any]) -> Conversation:
        return _without_store(self.id, self.tenant)

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_store, (self.id, self.tenant)


class StoredConversation(_KeptElsewhere):
    """A `Conversation` that is kept in a store, so any process can go on with it. `Store.conversation` gives one.

    ```python
    async with SQLiteStore("agents.db") as store:
        conversation = store.conversation("support-17", tenant="acme")
        await agent.run("Hi", conversation=conversation)
        question, answer = await conversation.messages()
        await conversation.delete()
    ```

    It has one writer at a time. A second gets `ConversationBusy`, before any model or tool is called.
    """

    def __init__(self, keeper: Keeper, conversation_id: str, tenant: str | None) -> None:
        self.id = conversation_id
        """What `Store.conversation` takes to find it again. It is unique within its tenant."""
        self.tenant = tenant
        """Whose it is, or `None` if it has no tenant."""
        self._keeper = keeper
        self._database = keeper.database
        self._key = key_of(tenant, conversation_id)
        self._last_writer: StoredWriter | None = None

    async def transcript(self) -> Transcript:
        """Every entry that is committed, read from the store. Raises `StoreError` if they are damaged."""
        head = await self._head()
        return await self._load(head.entries)

    async def info(self) -> ConversationInfo | None:
        """Its state, newest run and time of last change, or `None` if nothing has been stored under this id."""
        rows = await self._database.read(f"{INFO} WHERE key = :key", {"key": self._key})
        return ConversationInfo.of(rows[0]) if rows else None

    async def delete(self) -> None:
        """Remove the transcript and its runs' events. Raises `ConversationBusy` while a run is live."""
        deleted = await self._database.write(_DELETE, {"key": self._key})
        if not deleted and await self.info() is not None:
            raise self._busy()

    def to_json(self) -> str:
        """Raises `ConfigError`, since reading a store is async. Use `(await conversation.snapshot()).to_json()`."""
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
        head = await self._head()
        if head.is_leased:
            raise self._busy()
        last = self._last_writer
        self._last_writer = None
        if last is not None and last.closed_cleanly and last.fence == head.fence:
            transcript = last.transcript  # Nobody has written since, so it need not be read again.
        else:
            transcript = await self._load(head.entries)
        try:
            seq, attempts, shown = json.loads(head.progress)
        except (ValueError, TypeError):
            raise StoreError(f"conversation {self.id!r} is damaged, and was left untouched") from None
        writer = StoredWriter(self._keeper, self, self._key, transcript, head.fence)
        writer.progress = Progress(seq, attempts, tuple(shown))
        writer.after_crash = bool(head.was_never_released)
        self._last_writer = writer
        return writer

    async def _head(self) -> _Head:
        rows = await self._database.read(_HEAD, {"key": self._key})
        return _Head(*rows[0]) if rows else _Head()

    async def _load(self, count: int) -> Transcript:
        """The first `count` entries."""
        rows: Sequence[Row] = ()
        if count:
            rows = await self._database.read(_ENTRIES, {"key": self._key, "count": count})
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


class _WithoutStore(_KeptElsewhere):
    """A copy or a pickle of a stored conversation. Every use of it is an error."""

    async def transcript(self) -> Transcript:
        raise self._unusable()

    def to_json(self) -> str:
        raise self._unusable()

    def _follower(self) -> Callable[[str], DetachedRun]:
        raise self._unusable()

    async def _open(self, tenant: str | None) -> Writer:
        raise self._unusable()

    def _unusable(self) -> ConfigError:
        return ConfigError(
            "a copy or a pickle of a stored conversation does not hold its store: open it again with "
            f"`store.conversation({self.id!r}, tenant={self.tenant!r})`, or copy `await conversation.snapshot()`"
        )


def _without_store(conversation_id: str, tenant: str | None) -> Conversation:
    """Pickles name this function."""
    return _WithoutStore(conversation_id, tenant=tenant)
