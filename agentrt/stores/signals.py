"""Telling a live run, in any process, to stop or to take a message.

A signal is a row that names a writer's fencing token. It is `sent`; the writer's process marks it `seen`, acts on it,
and marks it `taken` or `refused`. Its sender can take it back only while it is `sent`, so its answer is always true.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress

from agentrt.core.errors import StoreError
from agentrt.history.conversation import new_id
from agentrt.stores.database import Lane, quoted
from agentrt.stores.leases import Lease

_ANSWER_POLL_S = 0.025
# If the writer dies before it has stopped the run, `must_stop` keeps a worker from resuming it.
_SEND = (
    """UPDATE agentrt_conversations SET touches = touches + 1,
        must_stop = CASE WHEN :data = 'null' AND fence = :fence AND state = 'running' THEN 1 ELSE must_stop END
        WHERE key = :key RETURNING 1""",
    """INSERT INTO agentrt_signals SELECT :id, :fence, :data, 'sent', {now} + 3600, :key
        WHERE {guarded} ON CONFLICT DO NOTHING""",
)
# What waits for any live writer: signals, and due messages that are not to wait for the run's end.
_WAITING = """SELECT 'signal', fence, id FROM agentrt_signals WHERE state = 'sent'
    UNION ALL SELECT when_busy, fence, '' FROM agentrt_inbox JOIN agentrt_conversations ON key = conversation
    WHERE agentrt_inbox.state <> 'delivered' AND when_busy <> 'queue' AND at <= (SELECT {now}) AND lease_until > 0"""
_SEE = """UPDATE agentrt_signals SET state = 'seen'
    WHERE id IN {each:ids} AND state IN ('sent', 'seen') RETURNING id, fence, data"""
_ANSWER = """UPDATE agentrt_signals SET state = CASE WHEN id IN {each:taken} THEN 'taken' ELSE 'refused' END
    WHERE id IN {each:ids} RETURNING 1"""
# A process that has seen a signal gets one lease in which to answer, even if the run has ended meanwhile.
_UNANSWERED = """SELECT agentrt_signals.id FROM agentrt_signals JOIN agentrt_conversations ON key = conversation
    WHERE agentrt_signals.id IN {each:ids} AND (
        (agentrt_signals.state IN ('sent', 'seen') AND agentrt_signals.fence = agentrt_conversations.fence
            AND lease_until > {now})
        OR (agentrt_signals.state = 'seen' AND updated + :lease_s > {now}))"""
_STATE = "SELECT state FROM agentrt_signals WHERE id = :id"
_FORGET = "DELETE FROM agentrt_signals WHERE id = :id RETURNING state"


class Signals:
    """The signals that one process sends and gets. However many there are, each exchange is a few queries."""

    def __init__(self, database: Lane, writers: Mapping[str, Lease], lease_s: float) -> None:
        self._database = database
        self._writers = writers
        self._lease_s = lease_s
        self._answers: dict[str, bool] = {}
        """By a signal's id, whether the run took it, until that has been written for its sender."""
        self._awaited: dict[str, asyncio.Event] = {}
        """By id, the signals that this process has sent and that have no answer yet."""
        self._has_sent = asyncio.Event()
        self.turn = asyncio.Lock()
        """Senders use the urgent lane one at a time, so that a crowd of them cannot hold up a renewal."""

    async def send(self, key: str, fence: str, steering: str | None) -> str:
        """Signal a writer, and wait until it has answered or is gone. Gives the signal's id. `None` cancels."""
        signal_id = new_id()
        async with self.turn:
            await self._database.write(_SEND, {"key": key, "id": signal_id, "fence": fence, "data": quoted(steering)})
        answered = asyncio.Event()
        self._awaited[signal_id] = answered
        self._has_sent.set()
        try:
            await answered.wait()
        finally:
            del self._awaited[signal_id]
        return signal_id

    async def was_taken(self, signal_id: str) -> bool:
        """Whether the run has taken the signal."""
        async with self.turn:
            rows = await self._database.read(_STATE, {"id": signal_id})
        return any(state == "taken" for (state,) in rows)

    async def forget(self, signal_id: str) -> bool:
        """Remove the signal, and say whether the run had taken it."""
        was_taken = await self.was_taken(signal_id)  # A write that is repeated would find no row.
        async with self.turn:
            rows = await self._database.write((_FORGET,), {"id": signal_id})
        return was_taken or any(state == "taken" for (state,) in rows)

    async def exchange(self) -> None:
        """Pass on what waits for this process's runs, and collect the answers to its own signals."""
        try:
            if self._writers:
                await self._deliver()
            await self.answer()
            if self._awaited:
                await self._collect()
        except StoreError:
            self.release_senders()  # Each then meets the failure itself.
            raise

    async def pause(self, seconds: float) -> None:
        """Wait for the next exchange, which comes sooner while a sender waits."""
        if self._awaited:
            await asyncio.sleep(_ANSWER_POLL_S)
            return
        self._has_sent.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_sent.wait()

    def release_senders(self) -> None:
        """End every wait for an answer."""
        for answered in self._awaited.values():
            answered.set()

    async def answer(self) -> None:
        """Write what the runs did with the signals that this process has seen."""
        if self._answers:
            taken = [signal_id for signal_id, was_taken in self._answers.items() if was_taken]
            await self._database.write((_ANSWER,), {"ids": json.dumps([*self._answers]), "taken": json.dumps(taken)})
            self._answers.clear()

    async def _deliver(self) -> None:
        mine = []
        for kind, fence, signal_id in await self._database.read(_WAITING, {}):
            writer = self._writers.get(fence)
            if writer is None:
                continue
            if kind == "signal":
                mine.append(signal_id)
            elif kind == "steer":
                writer.has_arrivals = True
            else:
                writer.signal(None)
        if not mine:
            return
        for signal_id, fence, data in await self._database.write((_SEE,), {"ids": json.dumps(mine)}):
            writer = self._writers.get(fence)
            self._answers[signal_id] = writer is not None and writer.signal(json.loads(data))

    async def _collect(self) -> None:
        awaited = dict(self._awaited)
        rows = await self._database.read(_UNANSWERED, {"ids": json.dumps([*awaited]), "lease_s": self._lease_s})
        for (signal_id,) in rows:
            del awaited[signal_id]
        for answered in awaited.values():
            answered.set()
