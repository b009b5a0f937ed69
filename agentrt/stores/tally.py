"""A sum of money that outlives the process: what a job has spent."""

from __future__ import annotations

import asyncio
import secrets

from agentrt.stores.database import Lane, Parameters

_BILLIONTHS = 10**9
_READ = "SELECT spent FROM agentrt_budgets WHERE key = :key"
# A write may be repeated after a lost connection. A tally reserves nothing, so that column names the last write.
_ADD = """INSERT INTO agentrt_budgets VALUES (:key, :amount, :write)
    ON CONFLICT (key) DO UPDATE SET reserved = :write,
        spent = agentrt_budgets.spent + CASE WHEN agentrt_budgets.reserved = :write THEN 0 ELSE :amount END
    RETURNING spent"""


class StoredTally:
    """Amounts that are added at about the same time share one write, which also tells what other processes added."""

    def __init__(self, database: Lane, key: str) -> None:
        self._database = database
        self._key = key
        self._stored = 0
        self._unwritten = 0
        self._writing = asyncio.Lock()

    @property
    def usd(self) -> float:
        """The sum so far."""
        return (self._stored + self._unwritten) / _BILLIONTHS

    async def load(self) -> None:
        """Read what earlier processes added."""
        rows = await self._database.read(_READ, {"key": self._key})
        self._stored = rows[0][0] if rows else 0

    async def add(self, usd: float) -> None:
        """Change `usd` at once, and wait until that is committed."""
        self._unwritten += round(usd * _BILLIONTHS)
        await asyncio.shield(self._write())  # The write carries others' amounts too.

    async def _write(self) -> None:
        async with self._writing:
            amount = self._unwritten
            if amount:
                parameters: Parameters = {"key": self._key, "amount": amount, "write": secrets.randbits(62)}
                [(self._stored,)] = await self._database.write((_ADD,), parameters)
                self._unwritten -= amount
