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
_SWEEP_EVERY_S = 300
_SUSPEND_TIMEOUT_S = 10

_RENEW_LEASES = """UPDATE agentrt_conversations
    SET lease_until = CASE WHEN lease_until > 0 THEN {now} + :lease_s ELSE 0 END
    WHERE key IN {each:keys} AND fence IN {each:fences} RETURNING fence"""
_RENEW_RESERVATIONS = "UPDATE agentrt_reservations SET expires = {now} + :lease_s WHERE id IN {each:ids} RETURNING 1"
_SIGNALS = "SELECT id, fence, data FROM agentrt_signals WHERE state = 'sent'"
_ANSWER = "UPDATE agentrt_signals SET state = :state WHERE id = :id RETURNING 1"
_SWEEPS = (
    "DELETE FROM agentrt_events WHERE expires < {now}",
    "DELETE FROM agentrt_cache WHERE expires < {now}",
    "DELETE FROM agentrt_signals WHERE expires < {now}",
    "DELETE FROM agentrt_reservations WHERE amount = 0 AND expires < {now} - 86400",
)


class Lease(Protocol):
    """A writer's hold on a conversation, as the keeper sees it."""

    key: str
    fence: str
    renewed: float
    releasing: bool
    live: LiveRun | None

    def lose(self) -> AgentError:
        """The lease was taken, so the run must stop."""

    def signal(self, steering: str | None) -> bool:
        """Cancel the run, or steer it. False if it is too late."""


class Keeper:
    def __init__(self, database: Database, lease_s: float, retention_s: float) -> None:
        self.database, self.lease_s, self.retention_s = database, lease_s, retention_s
        self.writers: dict[str, Lease] = {}
        """By fencing token."""
        self.reservations: set[str] = set()
        self.closing = False
        self._answers: dict[str, bool] = {}

    async def keep(self) -> None:
        renewed, swept = time.monotonic(), -float("inf")
        while True:
            try:
                if (now := time.monotonic()) - renewed >= self.lease_s / 4:
                    await self._renew(now)
                    renewed = now
                if self.writers or self._answers:
                    await self._deliver_signals()
                if now - swept >= min(_SWEEP_EVERY_S, self.retention_s):
                    swept = now
                    for sweep in _SWEEPS:
                        await self.database.write((sweep,), {})
            except AgentError as error:
                log.warn("store_failed", error)
            await asyncio.sleep(min(POLL_S, self.lease_s / 8))

    async def drain(self, seconds: float) -> None:
        self.closing = True
        if live := [writer.live for writer in self.writers.values() if writer.live is not None]:
            ended = asyncio.gather(*(run.ended() for run in live))
            try:
                await asyncio.wait([ended], timeout=seconds)
            finally:
                for run in live:
                    run.suspend()
                await asyncio.wait([ended], timeout=_SUSPEND_TIMEOUT_S)
                ended.cancel()
                await asyncio.wait([ended])

    async def _renew(self, now: float) -> None:
        if due := [
            writer for writer in self.writers.values() if writer.renewed and now - writer.renewed >= self.lease_s / 8
        ]:
            keys, fences = json.dumps([w.key for w in due]), json.dumps([w.fence for w in due])
            rows = await self.database.write(
                (_RENEW_LEASES,), {"keys": keys, "fences": fences, "lease_s": self.lease_s}
            )
            held = {fence for (fence,) in rows}
            for writer in due:
                if writer.fence in held:
                    writer.renewed = max(writer.renewed, now)
                elif writer.fence in self.writers and not writer.releasing:
                    writer.lose()
        if self.reservations:
            await self.database.write(
                (_RENEW_RESERVATIONS,), {"ids": json.dumps([*self.reservations]), "lease_s": self.lease_s}
            )

    async def _deliver_signals(self) -> None:
        for signal_id, fence, data in await self.database.read(_SIGNALS, {}):
            if signal_id not in self._answers and (writer := self.writers.get(fence)) is not None:
                self._answers[signal_id] = writer.signal(json.loads(data))
        for signal_id, taken in list(self._answers.items()):
            await self.database.write((_ANSWER,), {"id": signal_id, "state": "taken" if taken else "refused"})
            del self._answers[signal_id]
