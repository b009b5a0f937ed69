"""A store's one background task: it renews leases and reservations, delivers signals, and sweeps what has expired."""

from __future__ import annotations

import asyncio
import json
import time
from typing import Protocol

from agentrt._util import log
from agentrt.core.errors import AgentError
from agentrt.history.writer import LiveRun
from agentrt.stores.database import Database

POLL_S = 0.2
"""The longest pause, in seconds, between two looks for what another process has written."""
_SWEEP_EVERY_S = 300
_SUSPEND_TIMEOUT_S = 10

_RENEW_LEASES = """UPDATE agentrt_conversations
    SET lease_until = CASE WHEN lease_until > 0 THEN {now} + :lease_s ELSE 0 END
    WHERE key IN {each:keys} AND fence IN {each:fences} RETURNING fence"""
_RENEW_RESERVATIONS = "UPDATE agentrt_reservations SET expires = {now} + :lease_s WHERE id IN {each:ids} RETURNING 1"
_SIGNALS = "SELECT id, fence, data FROM agentrt_signals WHERE state = 'sent'"
_ACKNOWLEDGE = "UPDATE agentrt_signals SET state = :state WHERE id = :id RETURNING 1"
_SWEEPS = (
    "DELETE FROM agentrt_events WHERE expires < {now}",
    "DELETE FROM agentrt_cache WHERE expires < {now}",
    "DELETE FROM agentrt_signals WHERE expires < {now}",
    "DELETE FROM agentrt_reservations WHERE amount = 0 AND expires < {now} - 86400",
)


class Lease(Protocol):
    """A writer's hold on a conversation, as the keeper sees it."""

    key: str
    """The conversation's key."""
    fence: str
    """The fencing token, which is this writer's alone."""
    renewed: float
    """When the last successful renewal was sent, by `time.monotonic`; 0 until the lease is taken."""
    releasing: bool
    """Whether the writer has begun to let the lease go."""
    live: LiveRun | None
    """The run that is writing, if it is a run."""

    def lose(self) -> AgentError:
        """The lease was taken, so the run must stop."""

    def signal(self, steering: str | None) -> bool:
        """Cancel the run, or steer it. False if it is too late."""


class Keeper:
    """What the conversations, runs and budgets of one store share, and the upkeep of what they hold."""

    def __init__(self, database: Database, lease_s: float, retention_s: float) -> None:
        self.database = database
        self.lease_s = lease_s
        self.retention_s = retention_s
        self.writers: dict[str, Lease] = {}
        """The leases that this process holds, by fencing token."""
        self.reservations: set[str] = set()
        """The ids of the budget reservations that this process holds."""
        self.closing = False
        """Whether the store has stopped taking new runs."""
        self._unacknowledged: dict[str, bool] = {}
        """By a signal's id, whether the run took it, until that has been written for its sender."""

    async def keep(self) -> None:
        """Do the upkeep until cancelled. A failure of the database is logged, and the work goes on."""
        renewed = time.monotonic()
        swept = -float("inf")
        while True:
            try:
                now = time.monotonic()
                if now - renewed >= self.lease_s / 4:
                    await self._renew_leases(now)
                    await self._renew_reservations()
                    renewed = now
                if self.writers or self._unacknowledged:
                    await self._deliver_signals()
                if now - swept >= min(_SWEEP_EVERY_S, self.retention_s):
                    swept = now
                    for sweep in _SWEEPS:
                        await self.database.write((sweep,), {})
            except AgentError as error:
                log.warn("store_failed", error)
            await asyncio.sleep(min(POLL_S, self.lease_s / 8))

    async def drain(self, seconds: float) -> None:
        """Take no new run, give the live ones `seconds` to end, and leave the rest interrupted."""
        self.closing = True
        live = [writer.live for writer in self.writers.values() if writer.live is not None]
        if not live:
            return
        ended = asyncio.gather(*(run.ended() for run in live))
        try:
            await asyncio.wait([ended], timeout=seconds)
        finally:
            for run in live:
                run.suspend()
            await asyncio.wait([ended], timeout=_SUSPEND_TIMEOUT_S)
            ended.cancel()
            await asyncio.wait([ended])

    async def _renew_leases(self, now: float) -> None:
        """Every commit renews its lease too, so only writers that have been quiet are due."""
        due = [
            writer for writer in self.writers.values() if writer.renewed and now - writer.renewed >= self.lease_s / 8
        ]
        if not due:
            return
        keys = json.dumps([writer.key for writer in due])
        fences = json.dumps([writer.fence for writer in due])
        rows = await self.database.write((_RENEW_LEASES,), {"keys": keys, "fences": fences, "lease_s": self.lease_s})
        held = {fence for (fence,) in rows}
        for writer in due:
            if writer.fence in held:
                writer.renewed = max(writer.renewed, now)
            elif writer.fence in self.writers and not writer.releasing:
                writer.lose()

    async def _renew_reservations(self) -> None:
        if self.reservations:
            await self.database.write(
                (_RENEW_RESERVATIONS,), {"ids": json.dumps([*self.reservations]), "lease_s": self.lease_s}
            )

    async def _deliver_signals(self) -> None:
        for signal_id, fence, data in await self.database.read(_SIGNALS, {}):
            writer = self.writers.get(fence)
            if writer is not None and signal_id not in self._unacknowledged:
                self._unacknowledged[signal_id] = writer.signal(json.loads(data))
        for signal_id, taken in list(self._unacknowledged.items()):
            state = "taken" if taken else "refused"
            await self.database.write((_ACKNOWLEDGE,), {"id": signal_id, "state": state})
            del self._unacknowledged[signal_id]
