"""One writer's hold on a stored conversation.

Every commit names the writer's fencing token, so a writer whose lease was taken can append nothing, and therefore can
start no tool. Entries, events and the lease's renewal or release go in the same commit, so they never disagree.
"""

from __future__ import annotations

import asyncio
import json
import time
from contextlib import suppress
from typing import Any

from agentrt.core.errors import AgentError, ConversationBusy, StoreError
from agentrt.core.events import Event
from agentrt.core.messages import UserMessage
from agentrt.history.conversation import new_id
from agentrt.history.state import Phase
from agentrt.history.transcript import Transcript
from agentrt.history.writer import Writer
from agentrt.stores.database import quoted
from agentrt.stores.event_log import EVENT_BATCH_S, add_events
from agentrt.stores.inbox import Inbox, QueuedMessage, mark_delivered
from agentrt.stores.keeper import Keeper
from agentrt.stores.rows import Head, progress_of
from agentrt.stores.transcripts import add_entries
from agentrt.stores.writes import Write

_LONGEST_TITLE = 80

_LEASE = "CASE WHEN :lease_s > 0 THEN {now} + :lease_s ELSE 0 END"
_SET = f"""state = :state, run_id = :run_id, entries = :entries, progress = :progress, updated = {{now}},
    fence = :fence, writes = :write, lease_until = {_LEASE},
    must_stop = CASE WHEN :state = 'running' THEN must_stop ELSE 0 END,
    title = CASE WHEN title = 'null' THEN :title ELSE title END"""
# `tries` counts the processes that have taken the run since it last stopped in good order.
_TRIES = "tries = CASE WHEN :lease_s = 0 THEN 0 WHEN tries = 0 THEN 1 ELSE tries END"
_CREATE = f"""INSERT INTO agentrt_conversations (key, tenant, id, state, run_id, entries, progress, updated, fence,
        writes, lease_until, user_id, title, metadata, tries, recover)
    VALUES (:key, :tenant, :id, :state, :run_id, :entries, :progress, {{now}}, :fence, :write, {_LEASE},
        :user, :title, :metadata, CASE WHEN :lease_s > 0 THEN 1 ELSE 0 END, :recover)
    ON CONFLICT (key) DO UPDATE SET updated = {{now}}
        WHERE agentrt_conversations.fence = :fence AND agentrt_conversations.writes = :write RETURNING 1"""
# `writes` already equals `:write` if this is a repeat of a write that landed.
_MINE = "fence = :fence AND writes IN (:write - 1, :write)"
_FREE = "fence = :earlier_fence AND entries = :position AND lease_until <= {now} AND user_id = :user"
_TAKE = f"""UPDATE agentrt_conversations SET {_SET}, {_TRIES}, claimed_until = 0, failures = 0,
    recover = CASE WHEN :lease_s > 0 THEN :recover ELSE recover END
    WHERE key = :key AND (({_FREE}) OR ({_MINE})) RETURNING 1"""
_APPEND = f"UPDATE agentrt_conversations SET {_SET}, {_TRIES} WHERE key = :key AND {_MINE} RETURNING 1"


class StoredWriter(Writer):
    """Appends to a stored conversation. Its first commit takes the lease. To the keeper, it is the `Lease`."""

    is_durable = True

    def __init__(self, keeper: Keeper, columns: dict[str, Any], transcript: Transcript, head: Head) -> None:
        """`columns` are those that the first commit sets, and `head` is the row from which `transcript` was read."""
        super().__init__(transcript)
        self.progress = progress_of(head.progress, f"conversation {columns['id']}")
        self.after_crash = head.lease_until > 0
        self.key: str = columns["key"]
        self.fence = new_id()
        self.renewed = 0.0
        self.releasing = False
        self.closed_cleanly = False
        """Whether its last commit landed, so that its transcript is exactly what is stored."""
        self._keeper = keeper
        self._columns = columns
        self.conversation_id: str = json.loads(columns["id"])
        self._earlier_fence = head.fence
        self._title = head.title
        self._delivered: list[str] = []
        """The ids of the messages from the inbox that are staged and not committed."""
        self._stored = len(transcript)
        """How many of the transcript's entries are committed."""
        self._writes = 0
        """How many commits this writer has made."""
        self._events: list[Event] = []
        self._unconfirmed: Write | None = None
        """A write that was sent, and may or may not have landed."""
        self._lock = asyncio.Lock()
        self._failure: AgentError | None = None
        self._event_task: asyncio.Task[None] | None = None
        self._keeps_events = False

    def keep_events(self) -> None:
        self._keeps_events = True
        self._collect_events()
        self._event_task = asyncio.create_task(self._store_events())

    def add_event(self, event: Event) -> None:
        """Keep an event of a run that is not live, with the next commit."""
        self._events.append(event)

    def start_with(self, message: QueuedMessage) -> None:
        """The run that this writer starts has this claimed message as its prompt, and takes its id."""
        self.next_run_id = message.id
        self._delivered.append(message.id)

    async def take_arrivals(self, *, only_one: bool) -> None:
        self.has_arrivals = False
        inbox = Inbox(self._keeper.database, self.key)
        waiting = await inbox.steering()
        if only_one and waiting[1:]:
            self.has_arrivals = True
            del waiting[1:]
        for message in waiting:
            if await inbox.claim(message):
                self.stage(message.message)
                self._delivered.append(message.id)
        await self.flush()

    async def flush(self) -> None:
        if self._failure is not None or self._unconfirmed is not None or len(self.transcript) > self._stored:
            await self._commit()

    async def close(self, terminal: Event | None = None) -> None:
        try:
            if self._event_task is not None:
                self._event_task.cancel()
            self._collect_events()
            if terminal is not None and self._keeps_events:
                self._events.append(terminal)
            self.releasing = True
            if self._writes or self._unconfirmed or len(self.transcript) > self._stored:
                await self._commit()
                self.closed_cleanly = True
        finally:
            self._keeper.leases.writers.pop(self.fence, None)
            self.live = None
            self._keeper.announce_work()

    def lose(self, error: AgentError | None = None) -> AgentError:
        """Stop the run, since nothing more can be written. Gives the first error that stopped this writer."""
        if self._failure is None:
            when = " after this one's lease lapsed, or was erased" if self._writes else ""
            self._failure = error or ConversationBusy(
                f"conversation {self.conversation_id!r} was taken by another writer{when}"
            )
        if self.live is not None and self._writes:
            self.live.suspend(self._failure)
        return self._failure

    def signal(self, steering: str | None) -> bool:
        """Cancel the run, or steer it. False if it is too late."""
        if self.live is None or self.releasing:
            return False
        try:
            if steering is None:
                self.live.cancel()
            else:
                self.live.steer(steering)
        except AgentError:
            return False
        return True

    async def _store_events(self) -> None:
        with suppress(AgentError):  # `lose` has told the run.
            while True:
                await asyncio.sleep(EVENT_BATCH_S)
                self._collect_events()
                if self._events:
                    await self._commit()

    def _collect_events(self) -> None:
        if self._keeps_events and self.live is not None:
            self._events += self.live.take_events()

    async def _commit(self) -> None:
        async with self._lock:
            if self._failure is not None:
                raise self._failure
            if self._unconfirmed is not None:  # Its sender was cancelled, and it may or may not have landed.
                await self._send(self._unconfirmed)
            self._collect_events()
            if len(self.transcript) > self._stored or self._events or self.releasing:
                await self._send(self._next_write())
            if not self.releasing and time.monotonic() - self.renewed > self._keeper.lease_s:
                # This process was frozen, so the last commit's success no longer proves that it has the lease.
                await self._send(self._next_write())

    async def _send(self, write: Write) -> None:
        self._unconfirmed = write
        sent = time.monotonic()
        if not self._writes and not self.releasing:
            if self._keeper.closing:
                raise self.lose(StoreError("the store is closed, and takes no new run"))
            self._keeper.leases.writers[self.fence] = self
        try:
            accepted = await self._keeper.database.write(write.statements, write.parameters)
        except AgentError as error:
            raise self.lose(error) from None
        if not accepted:
            raise self.lose()
        self._unconfirmed = None
        self.renewed = sent
        self._stored = write.parameters["entries"]
        self._writes = write.parameters["write"]

    def _next_write(self) -> Write:
        """The commit for all that is not stored yet. It takes the collected events."""
        run = self.transcript.run
        if self._title == "null":
            self._title = quoted(_title_of(self.transcript, only_checked=self.checks_input))
        first = _CREATE if self._earlier_fence is None else _TAKE
        write = Write(
            _APPEND if self._writes else first,
            key=self.key,
            fence=self.fence,
            write=self._writes + 1,
            lease_s=0.0 if self.releasing else self._keeper.lease_s,
            state=stored_state(self.transcript),
            run_id=run.start.run_id if run.belongs_here else "",
            position=self._stored,
            entries=len(self.transcript),
            progress=json.dumps(self.progress if self.live is None else self.live.progress()),
            title=self._title,
        )
        if not self._writes:
            write.parameters |= {**self._columns, "earlier_fence": self._earlier_fence or ""}
        add_entries(write, self.transcript, self._stored, releasing=self.releasing)
        if self._delivered:
            mark_delivered(write, self._delivered)
            self._delivered = []
        if self._events:
            add_events(write, run.start.tenant, run.start.run_id, self._events, self._keeper.retention_s)
            self._events = []
        return write


def stored_state(transcript: Transcript) -> str:
    """The `state` column. Whether a running run is live or interrupted is told by its lease."""
    if transcript.run.is_under_way:
        return "running"
    # An assistant's message that was appended closes the calls, and leaves nothing to decide.
    has_pending = any(call.pending for call in transcript.open_calls)
    return "waiting" if transcript.run.phase is Phase.WAITING and has_pending else "idle"


def _title_of(transcript: Transcript, *, only_checked: bool) -> str | None:
    """The start of the first prompt that has text, on one line."""
    for message in transcript.messages:
        if not isinstance(message, UserMessage) or (only_checked and not message.is_checked):
            continue
        if words := message.text.lstrip()[: 10 * _LONGEST_TITLE].split():
            line = " ".join(words)
            return line if len(line) <= _LONGEST_TITLE else f"{line[: _LONGEST_TITLE - 1]}…"
    return None
