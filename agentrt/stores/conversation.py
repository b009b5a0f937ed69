"""A conversation in a store."""

from __future__ import annotations

import copy
import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from datetime import datetime
from typing import Any

from agentrt.core.entries import Fork
from agentrt.core.errors import ConfigError, ConversationBusy, StoreError
from agentrt.core.messages import Prompt
from agentrt.history.conversation import Conversation, WhenBusy, checked_metadata, new_id
from agentrt.history.paging import EntrySource
from agentrt.history.transcript import Transcript
from agentrt.history.writer import DetachedRun, Writer
from agentrt.stores import erasure
from agentrt.stores.database import key_of, quoted
from agentrt.stores.inbox import Inbox, QueuedMessage
from agentrt.stores.keeper import Keeper
from agentrt.stores.overview import Overview, read_overview
from agentrt.stores.owners import ANY_USER, User, check_access, checked_name, checked_text
from agentrt.stores.rows import INFO, ConversationInfo, Head, read_head
from agentrt.stores.runs import StoredRun
from agentrt.stores.transcripts import StoredEntries
from agentrt.stores.writer import StoredWriter

# A live run goes on under the user that it started with, so the user cannot change under it.
_UPDATE = """UPDATE agentrt_conversations SET touches = touches + 1, user_id = :new_user,
    title = CASE WHEN :title = '' THEN title ELSE :title END,
    metadata = CASE WHEN :metadata = '' THEN metadata ELSE :metadata END
    WHERE key = :key AND user_id = :user AND (user_id = :new_user OR lease_until <= {now}) RETURNING 1"""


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

    def __init__(
        self,
        keeper: Keeper,
        conversation_id: str,
        tenant: str | None,
        user: User,
        metadata: Mapping[str, Any] | None = None,
        *,
        recover: bool = True,
    ) -> None:
        self.id = conversation_id
        """What `Store.conversation` takes to find it again. It is unique within its tenant."""
        self.tenant = tenant
        """Whose it is, or `None` if it has no tenant."""
        self.user = None if user is ANY_USER else user
        """The one user for whom it opens. Under `ANY_USER`, that is known once anything has been read."""
        self.metadata = {} if metadata is None else checked_metadata(metadata)
        """The application's own JSON data, as it was last read or as it will first be stored. `update` changes it."""
        self._first_metadata = copy.deepcopy(self.metadata)
        self._asked_user = user
        self._recover = recover
        self._keeper = keeper
        self._database = keeper.database
        self._key = key_of(tenant, conversation_id)
        self._inbox = Inbox(self._database, self._key)
        self._last_writer: StoredWriter | None = None

    async def transcript(self) -> Transcript:
        """Every entry that is committed, read from the store. Raises `StoreError` if they are damaged."""
        return await self._entries(await self._head()).whole()

    async def info(self) -> ConversationInfo | None:
        """Its state, newest run, title and more, or `None` if nothing has been stored under this id."""
        rows = await self._database.read(
            f"SELECT {INFO} FROM agentrt_conversations WHERE key = :key", {"key": self._key}
        )
        if not rows:
            return None
        info = ConversationInfo.of(rows[0])
        self._admit(info.user, info.metadata)
        return info

    async def update(
        self, *, title: str | None = None, metadata: Mapping[str, Any] | None = None, user: str | None = None
    ) -> None:
        """Replace the title or the metadata, or give a `user` to a conversation that has none.

        Raises `ConfigError` if it is not stored or has another user, and `ConversationBusy` for a new user while a run
        is live.
        """
        changes = {
            "title": "" if title is None else quoted(checked_text("title", title)),
            "metadata": "" if metadata is None else json.dumps(checked_metadata(metadata)),
        }
        if not (await self._head()).exists:
            raise ConfigError(f"conversation {self.id!r} is not stored yet, so it cannot be updated")
        if user is not None and self.user not in (None, user):
            raise ConfigError(f"conversation {self.id!r} has a user already, and that cannot change")
        new_user = self.user if user is None else checked_name("user", user)
        if not await self._database.write((_UPDATE,), {**self._columns(), **changes, "new_user": quoted(new_user)}):
            raise self._busy()
        if self._asked_user is not ANY_USER:
            self._asked_user = new_user
        await self._head()

    async def send(
        self, prompt: Prompt, *, key: str | None = None, when_busy: WhenBusy = "queue", at: datetime | None = None
    ) -> DetachedRun:
        """Leave a message for a `Worker` to answer, from any process and whatever the conversation is doing.

        ```python
        async with SQLiteStore("agents.db") as store, Worker(store, agent):
            run = await store.conversation("support-17", user="ann").send("Where is my order?")
            async for event in run.follow():
                ...
        ```

        Args:
            prompt: The user's message: text, or a list of text and media, of up to 16 MiB.
            key: Names the message within the conversation. Sending a key again gives the first message's run.
            when_busy: With `"queue"` it waits for the run that is under way, and for any approval. With `"steer"` it
                joins that run's next turn, or else waits. With `"interrupt"` it cancels that run, denies what waits for
                an approval, and is answered next.
            at: When it is due, as a `datetime` with a time zone. By default now.

        Returns:
            The run that will answer it, once the message is durable. Its `id` is the message's.

        Raises:
            InboxFull: The conversation has 1,000 undelivered messages.
            ConfigError: An argument cannot be used.
        """
        letter = self._inbox.letter(prompt, key, when_busy, at)
        message_id = None
        while message_id is None:
            head = await self._head()
            if not head.exists and self._last_writer is not None and self._last_writer.live is not None:
                raise self._last_writer.lose()  # A tool must not bring back a conversation that was erased under it.
            message_id = await self._inbox.add(letter, self._columns(), create=not head.exists)
        self._keeper.announce_work()
        return self._follower()(message_id)

    async def queued(self) -> list[QueuedMessage]:
        """The messages that were sent and that no run has taken yet, by the time that they are due."""
        await self._head()
        return await self._inbox.all()

    async def withdraw(self, message_id: str) -> bool:
        """Take back a message that was sent, and free its key. False if a run has it, or there is none."""
        await self._head()
        return await self._inbox.withdraw(checked_name("message_id", message_id))

    async def delete(self) -> None:
        """Remove the transcript, events, queued messages and cached replies. Its forks and the user's notes stay.

        Raises `ConversationBusy` while a run is live.
        """
        while True:
            await self._free_head()
            if await erasure.delete(self._database, self._key, self.user):
                self._last_writer = None
                self.metadata = copy.deepcopy(self._first_metadata)
                return

    async def fork(self, *, before: str | None = None) -> StoredConversation:
        """A new conversation in the same store. See `Conversation.fork`."""
        existed = (await self._head()).exists
        fork = await super().fork(before=before)
        assert isinstance(fork, StoredConversation)
        if existed and not (await self._head()).exists:  # An erasure may have passed before the fork was there.
            await fork.delete()
            raise ConfigError(f"conversation {self.id!r} was deleted while it was being forked")
        return fork

    async def watch(self) -> AsyncGenerator[ConversationInfo | None, None]:
        """Its `info()`, at once and then after each change by any process, until you leave or the store closes.

        A change is a message that is sent or withdrawn, a run that starts or stops, a new entry, an update or a
        deletion, but not a delta. Changes that come close together count as one. Waiting costs almost nothing.
        """
        async with aclosing(self._keeper.watcher.changes(self._key)) as changes:
            async for _ in changes:
                yield await self.info()

    def to_json(self) -> str:
        """Raises `ConfigError`, since reading a store is async. Use `(await conversation.snapshot()).to_json()`."""
        raise ConfigError(
            "a stored conversation is read from its store: use `(await conversation.snapshot()).to_json()`"
        )

    async def snapshot(self) -> Conversation:
        """A copy in memory, as it stands now. With a call still open it is a fork, so the call cannot run twice."""
        transcript = await self.transcript()
        if transcript.open_calls:
            transcript._add(Fork(self.id))
        snapshot = Conversation(self.id, tenant=self.tenant, user=self.user, metadata=self.metadata)
        snapshot._transcript = transcript
        return snapshot

    async def _current(self) -> Transcript:
        return await self._entries(await self._head()).recent()

    async def _overview(self, limit: int, before: str | None) -> Overview:
        return await read_overview(self._head, self._entries, self._inbox, limit, before)

    async def _source(self) -> EntrySource:
        return self._entries(await self._head())

    def _entries(self, head: Head) -> StoredEntries:
        return StoredEntries(self._database, self._key, self.id, head.entries, head.user)

    def _follower(self) -> Callable[[str], DetachedRun]:
        return lambda run_id: stored_run(self._keeper, run_id, self.tenant, self._asked_user)

    def _busy(self) -> ConversationBusy:
        return ConversationBusy(f"{super()._busy()}; if its process has died, its lease lapses within lease_s")

    def _sibling(self) -> Conversation:
        return StoredConversation(self._keeper, new_id(), self.tenant, self.user, self.metadata)

    async def _open(self, tenant: str | None = None, user: str | None = None) -> StoredWriter:
        """Only reads. The writer's first commit takes the lease, if nothing has changed since."""
        if self._keeper.closing:
            raise StoreError("the store is closed, and takes no new run")
        head = await self._free_head()
        self._check_owner(tenant, user)
        last = self._last_writer
        self._last_writer = None
        if last is not None and last.closed_cleanly and last.fence == head.fence:
            transcript = last.transcript  # Nobody has written since, so it need not be read again.
        else:
            transcript = await self._entries(head).recent()
        writer = StoredWriter(self._keeper, self._columns(), transcript, head)
        self._last_writer = writer
        return writer

    async def _head(self) -> Head:
        """The conversation's row. Raises `WrongUser` unless this handle may have it."""
        head = await read_head(self._database, self._key)
        if head.exists:
            self._admit(json.loads(head.user), json.loads(head.metadata))
        return head

    async def _free_head(self) -> Head:
        """As `_head`, but it raises `ConversationBusy` unless the last writer has let go or is dead."""
        leases = self._keeper.leases
        while not (head := await self._head()).is_leased:
            if leases.is_dead(head.lease_until):
                return head
            await leases.allow_renewal(head.lease_until)
        raise self._busy()

    def _admit(self, user: str | None, metadata: dict[str, Any]) -> None:
        check_access(f"conversation {self.id!r}", self._asked_user, user)
        self.user = user
        self.metadata = metadata

    def _columns(self) -> dict[str, Any]:
        """The parameters with which a write creates or takes the conversation's row."""
        return {
            "key": self._key,
            "id": quoted(self.id),
            "tenant": quoted(self.tenant),
            "user": quoted(self.user),
            "metadata": json.dumps(self.metadata),
            "recover": int(self._recover),
        }


def stored_run(keeper: Keeper, run_id: str, tenant: str | None, user: User) -> DetachedRun:
    """The handle on a run. It ends an interrupted run through the run's conversation."""
    return StoredRun(keeper, run_id, tenant, user, lambda name: StoredConversation(keeper, name, tenant, user)._open())


class _WithoutStore(_KeptElsewhere):
    """A copy or a pickle of a stored conversation. Every use of it is an error."""

    async def transcript(self) -> Transcript:
        raise self._unusable()

    def to_json(self) -> str:
        raise self._unusable()

    def _follower(self) -> Callable[[str], DetachedRun]:
        raise self._unusable()

    async def _open(self, tenant: str | None = None, user: str | None = None) -> Writer:
        raise self._unusable()

    def _unusable(self) -> ConfigError:
        return ConfigError(
            "a copy or a pickle of a stored conversation does not hold its store: open it again with "
            f"`store.conversation({self.id!r}, tenant={self.tenant!r})`, or copy `await conversation.snapshot()`"
        )


def _without_store(conversation_id: str, tenant: str | None) -> Conversation:
    """Pickles name this function."""
    return _WithoutStore(conversation_id, tenant=tenant)
