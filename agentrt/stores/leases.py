"""The leases that one process holds, and when it may take one that another process held."""

from __future__ import annotations

import asyncio
import json
import time
from typing import Protocol

from agentrt.core.errors import AgentError
from agentrt.history.writer import LiveRun
from agentrt.stores.database import Lane

_RENEW_LEASES = """UPDATE agentrt_conversations
    SET lease_until = CASE WHEN lease_until > 0 THEN {now} + :lease_s ELSE 0 END
    WHERE key IN {each:keys} AND fence IN {each:fences} RETURNING fence"""
_RENEW_RESERVATIONS = "UPDATE agentrt_reservations SET expires = {now} + :lease_s WHERE id IN {each:ids} RETURNING 1"
_RENEW_CLAIMS = """UPDATE agentrt_conversations SET claimed_until = {now} + :lease_s
    WHERE key IN {each:keys} AND claimed_until > 0 RETURNING 1"""


class Lease(Protocol):
    """A writer's hold on a conversation, as the store's upkeep sees it."""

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
    has_arrivals: bool
    """Whether the inbox has a message that should steer that run."""

    def lose(self) -> AgentError:
        """The lease was taken, so the run must stop."""

    def signal(self, steering: str | None) -> bool:
        """Cancel the run, or steer it. False if it is too late."""


class Leases:
    """What this process must keep renewing, or others will take it for dead."""

    def __init__(self, database: Lane, lease_s: float) -> None:
        self.writers: dict[str, Lease] = {}
        """The conversations' leases, by fencing token."""
        self.reservations: set[str] = set()
        """The ids of budget reservations."""
        self.claims: set[str] = set()
        """The keys of the conversations in which a worker is about to start a run."""
        self._database = database
        self._lease_s = lease_s
        self._renewed = time.monotonic()
        self._dead_before = 0.0
        """A lease that lapsed before this time, on the database's clock, has had its chance to be renewed."""
        self._waiting = asyncio.Lock()

    async def renew(self) -> None:
        """Renew everything, if a quarter of a lease has passed since that last succeeded."""
        now = time.monotonic()
        if now - self._renewed < self._lease_s / 4:
            return
        await self._renew_writers(now)
        if self.reservations:
            ids = json.dumps([*self.reservations])
            await self._database.write((_RENEW_RESERVATIONS,), {"ids": ids, "lease_s": self._lease_s})
        if self.claims:
            keys = json.dumps([*self.claims])
            await self._database.write((_RENEW_CLAIMS,), {"keys": keys, "lease_s": self._lease_s})
        self._renewed = now

    def is_dead(self, lease_until: float) -> bool:
        """Whether a lease that has lapsed at that time, or was let go, may be taken without `allow_renewal`."""
        return lease_until <= self._dead_before

    async def allow_renewal(self, lease_until: float) -> None:
        """Wait until the holder of a lapsed lease has had half a lease, with the database up, in which to renew it.

        After an outage every lease looks lapsed, and this process may not have noticed the outage. One wait serves
        for all the leases that had lapsed when it began.
        """
        async with self._waiting:
            while not self.is_dead(lease_until):
                [(began,)] = await self._database.read("SELECT {now}", {})
                await asyncio.sleep(self._lease_s / 2)
                asked = time.monotonic()
                await self._database.read("SELECT 1", {})
                if time.monotonic() - asked < max(self._lease_s / 4, 1):  # Otherwise the database was away again.
                    self._dead_before = began

    async def _renew_writers(self, now: float) -> None:
        """Every commit renews its lease too, so only writers that have been quiet are due."""
        due = [
            writer for writer in self.writers.values() if writer.renewed and now - writer.renewed >= self._lease_s / 8
        ]
        if not due:
            return
        keys = json.dumps([writer.key for writer in due])
        fences = json.dumps([writer.fence for writer in due])
        rows = await self._database.write((_RENEW_LEASES,), {"keys": keys, "fences": fences, "lease_s": self._lease_s})
        held = {fence for (fence,) in rows}
        for writer in due:
            if writer.fence in held:
                writer.renewed = max(writer.renewed, now)
            elif writer.fence in self.writers and not writer.releasing:
                writer.lose()
