"""One writer's hold on a stored conversation.

Every commit names the writer's fencing token, so a writer whose lease was taken can append nothing, and therefore can
start no tool. Entries, events and the lease's renewal or release go in the same commit, so they never disagree.
"""

from __future__ import annotations

import asyncio
import json
import time
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import evolve

from agentrt.core.errors import AgentError, ConversationBusy, StoreError
from agentrt.core.events import Event, ModelCompleted, ModelStarted
from agentrt.history.conversation import Conversation, new_id
from agentrt.history.state import Phase, RunState
from agentrt.history.transcript import Transcript
from agentrt.history.writer import Writer
from agentrt.stores.database import key_of, quoted
from agentrt.stores.keeper import Keeper

EVENT_BATCH_S = 0.05
"""Seconds between two commits of a detached run's events."""

_SET = """state = :state, run_id = :run_id, entries = :entries, progress = :progress, updated = {now},
    fence = :fence, writes = :write, lease_until = CASE WHEN :lease_s > 0 THEN {now} + :lease_s ELSE 0 END"""
_CREATE = """INSERT INTO agentrt_conversations
    (key, tenant, id, state, run_id, entries, progress, updated, fence, writes, lease_until)
    VALUES (:key, :tenant, :id, :state, :run_id, :entries, :progress, {now}, :fence, :write,
        CASE WHEN :lease_s > 0 THEN {now} + :lease_s ELSE 0 END)
    ON CONFLICT (key) DO UPDATE SET updated = {now}
        WHERE agentrt_conversations.fence = :fence AND agentrt_conversations.writes = :write RETURNING 1"""
# `writes` already equals `:write` if this is a repeat of a write that landed.
_MINE = "fence = :fence AND writes IN (:write - 1, :write)"
_FREE = "fence = :earlier_fence AND entries = :position AND lease_until <= {now}"
_TAKE = f"UPDATE agentrt_conversations SET {_SET} WHERE key = :key AND (({_FREE}) OR ({_MINE})) RETURNING 1"
_APPEND = f"UPDATE agentrt_conversations SET {_SET} WHERE key = :key AND {_MINE} RETURNING 1"
_ADD_ENTRIES = "INSERT INTO agentrt_entries SELECT :key, :position, :data WHERE {guarded} ON CONFLICT DO NOTHING"
_ADD_EVENTS = """INSERT INTO agentrt_events SELECT :run, :last_seq, :key, :events, {now} + :retention_s
    WHERE {guarded} ON CONFLICT DO NOTHING"""


class _Write(NamedTuple):
    statements: tuple[str, ...]
    parameters: dict[str, Any]


class StoredWriter(Writer):
    """Appends to a stored conversation. Its first commit takes the lease. To the keeper, it is the `Lease`."""

    is_durable = True

    def __init__(
        self, keeper: Keeper, conversation: Conversation, key: str, transcript: Transcript, earlier_fence: str | None
    ) -> None:
        """`earlier_fence` is the previous writer's token, or `None` if the conversation is not stored yet."""
        super().__init__(transcript)
        self.key = key
        self.fence = new_id()
        self.renewed = 0.0
        self.releasing = False
        self.closed_cleanly = False
        """Whether its last commit landed, so that its transcript is exactly what is stored."""
        self._keeper = keeper
        self._id = conversation.id
        self._tenant = conversation.tenant
        self._earlier_fence = earlier_fence
        self._stored = len(transcript)
        """How many of the transcript's entries are committed."""
        self._writes = 0
        """How many commits this writer has made."""
        self._events: list[Event] = []
        self._unconfirmed: _Write | None = None
        """A write that was sent, and may or may not have landed."""
        self._lock = asyncio.Lock()
        self._failure: AgentError | None = None
        self._event_task: asyncio.Task[None] | None = None
        self._keeps_events = False

    def keep_events(self) -> None:
        self._keeps_events = True
        self._collect_events()
        self._event_task = asyncio.create_task(self._store_events())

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
            self._keeper.writers.pop(self.fence, None)
            self.live = None

    def lose(self, error: AgentError | None = None) -> AgentError:
        """Stop the run, since nothing more can be written. Gives the first error that stopped this writer."""
        if self._failure is None:
            when = " after this one's lease lapsed" if self._writes else ""
            self._failure = error or ConversationBusy(f"conversation {self._id!r} was taken by another writer{when}")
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
            self._events += map(_without_request, self.live.take_events())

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

    async def _send(self, write: _Write) -> None:
        self._unconfirmed = write
        sent = time.monotonic()
        if not self._writes and not self.releasing:
            if self._keeper.closing:
                raise self.lose(StoreError("the store is closed, and takes no new run"))
            self._keeper.writers[self.fence] = self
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

    def _next_write(self) -> _Write:
        """The commit for all that is not stored yet. It takes the collected events."""
        from agentrt.history.codec import dump_entry, dump_event

        run = self.transcript.run
        new = self.transcript[self._stored :]
        events = self._events
        self._events = []
        progress = self.progress if self.live is None else self.live.progress()
        parameters = {
            "key": self.key,
            "fence": self.fence,
            "write": self._writes + 1,
            "lease_s": 0.0 if self.releasing else self._keeper.lease_s,
            "state": _stored_state(run),
            "run_id": run.start.run_id if run.belongs_here else "",
            "position": self._stored,
            "entries": len(self.transcript),
            "progress": json.dumps(progress),
        }
        statements = [_APPEND]
        if not self._writes:
            statements = [_CREATE if self._earlier_fence is None else _TAKE]
            parameters |= {
                "tenant": quoted(self._tenant),
                "id": quoted(self._id),
                "earlier_fence": self._earlier_fence or "",
            }
        if new:
            statements.append(_ADD_ENTRIES)
            parameters["data"] = "\n".join(map(dump_entry, new))
        if events:
            statements.append(_ADD_EVENTS)
            parameters["run"] = key_of(self._tenant, run.start.run_id)
            parameters["last_seq"] = events[-1].seq
            parameters["events"] = "\n".join(map(dump_event, events))
            parameters["retention_s"] = self._keeper.retention_s
        return _Write(tuple(statements), parameters)


def _stored_state(run: RunState) -> str:
    """The `state` column. Whether a running run is live or interrupted is told by its lease."""
    if run.is_under_way:
        return "running"
    return "waiting" if run.phase is Phase.WAITING else "idle"


def _without_request(event: Event) -> Event:
    """Each request repeats the history, so storing them would take quadratic space."""
    return evolve(event, request=None) if isinstance(event, ModelStarted | ModelCompleted) else event
